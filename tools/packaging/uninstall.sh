#!/bin/sh
# Removes what install.sh installed. Edited settings and stored history stay.
set -eu
. tools/packaging/settings.sh
need_root uninstall

if manages_service && [ -e "$unit" ]; then
    systemctl disable --quiet --now gpenergyd
fi
# Only this program can undo a ledger, so it stays until that is done.
if [ -z "$DESTDIR" ] && [ -d /run/gpenergyd ] && [ -x "$home/bin/gpenergyd" ]; then
    "$home/bin/gpenergyd" --restore || fail "Nothing was removed, since the machine could not be restored."
    rm -rf /run/gpenergyd
fi

top=$DESTDIR$PREFIX
if cmp -s "$top/share/gpenergyd/gpenergyd.toml" "$DESTDIR$config"; then
    rm "$DESTDIR$config"
fi
rm -rf "$DESTDIR$home" "$DESTDIR$unit" "$DESTDIR$manual" "$top/share/gpenergyd" \
    "$top"/share/man/man1/gpenergyctl*.1 "$top/share/man/man5/gpenergyd.toml.5" "$top/share/man/man8/gpenergyd.8"
for program in gpenergyd gpenergyctl; do
    rm -f "$top/bin/$program" "$top/share/bash-completion/completions/$program" \
        "$top/share/zsh/site-functions/_$program" "$top/share/fish/vendor_completions.d/$program.fish" \
        "$DESTDIR/etc/fish/completions/$program.fish"
done
if manages_service; then
    systemctl daemon-reload
    systemctl reset-failed gpenergyd 2>/dev/null || true
fi

echo "gpenergyd is removed."
rmdir "$DESTDIR/etc/gpenergyd/conf.d" "$DESTDIR/etc/gpenergyd" "$DESTDIR/var/lib/gpenergyd" 2>/dev/null || true
for kept in "$DESTDIR/etc/gpenergyd" "$DESTDIR/var/lib/gpenergyd"; do
    [ ! -e "$kept" ] || echo "Kept $kept"
done

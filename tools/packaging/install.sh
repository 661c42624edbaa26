#!/bin/sh
# Installs the service in an environment of its own, and starts it. With DESTDIR it only lays out the files.
set -eu
. tools/packaging/settings.sh
need_root install
find_python

# Whatever may fail for want of a network or a compiler comes before a running service is touched.
if [ -z "$WHEELS" ]; then
    WHEELS=$(mktemp -d)
    trap 'rm -rf "$WHEELS"' EXIT
    sh tools/packaging/wheels.sh "$WHEELS"
fi
set -- "$WHEELS"/gpenergyd-*.whl
[ $# = 1 ] && [ -f "$1" ] || fail "$WHEELS must hold one wheel of gpenergyd. Fill it with: make wheels WHEELS=$WHEELS"

# The release that wrote the ledger is the one to undo it.
if manages_service && [ -e "$unit" ]; then
    systemctl stop gpenergyd
fi

venv=$DESTDIR$home
[ "$(realpath -q "$venv/bin/python")" = "$python" ] && [ -e "$venv/bin/pip" ] || "$python" -m venv --clear "$venv"
echo "Installing in $venv..."
# pip keeps an installed package of the same version, whatever its content.
rm -rf "$venv"/lib/python*/site-packages/gpenergyd "$venv"/lib/python*/site-packages/gpenergyd-*
"$venv/bin/python" -m pip install --quiet --no-index --find-links "$WHEELS" "$1[plot,systemd]"
"$venv/bin/python" -I tools/packaging/manuals.py "$DESTDIR$PREFIX/share"

mkdir -p "$DESTDIR$PREFIX/bin" "$(dirname "$DESTDIR$unit")" "$DESTDIR/etc/gpenergyd/conf.d"
for program in gpenergyd gpenergyctl; do
    ln -sf "../lib/gpenergyd/bin/$program" "$DESTDIR$PREFIX/bin/$program"
    # Unlike bash and zsh, fish does not look under /usr/local.
    if [ "$PREFIX" != /usr ] && [ -d "$DESTDIR/etc/fish" ]; then
        mkdir -p "$DESTDIR/etc/fish/completions"
        ln -sf "$PREFIX/share/fish/vendor_completions.d/$program.fish" "$DESTDIR/etc/fish/completions/"
    fi
done
sed "s|=/usr/bin/|=$PREFIX/bin/|" systemd/gpenergyd.service >"$DESTDIR$unit"
install -D -m 644 -t "$DESTDIR$PREFIX/share/gpenergyd" etc/gpenergyd.toml etc/prometheus/* etc/grafana/*
rm -rf "$DESTDIR$manual"
mkdir -p "$DESTDIR$manual"
cp -r --no-preserve=mode docs/* "$DESTDIR$manual"
[ -e "$DESTDIR$config" ] || install -m 644 etc/gpenergyd.toml "$DESTDIR$config"

if [ -n "$DESTDIR" ]; then
    # The environment's scripts name the place where it was made.
    grep -IlF "$venv" "$venv/pyvenv.cfg" "$venv"/bin/* | xargs -r -d '\n' sed -i "s|$venv|$home|g"
elif manages_service; then
    systemctl enable --quiet "$unit"
    systemctl start gpenergyd || fail "gpenergyd did not start. See why with: journalctl -u gpenergyd -n 20"
    echo "gpenergyd is running. See what it does with: gpenergyctl status"
else
    echo "Installed. systemd is not running here, so start it yourself: $PREFIX/bin/gpenergyd"
fi

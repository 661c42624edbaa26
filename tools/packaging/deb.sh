#!/bin/sh
# Builds a Debian package in folder $1. It carries its Python libraries, since Debian's are too old.
set -eu
DESTDIR=$(mktemp -d)
trap 'rm -rf "$DESTDIR"' EXIT
export DESTDIR PREFIX=/usr
. tools/packaging/settings.sh
command -v dpkg-deb >/dev/null || fail "Building a Debian package needs dpkg-deb."
find_python
case $python in
/usr/bin/python3.*) ;;
*) fail "The package must run on the distribution's own Python, 3.11 or later, and $python is not that." ;;
esac

sh tools/packaging/install.sh
chmod 755 "$DESTDIR"
gzip -9n "$DESTDIR"/usr/share/man/man?/*
mv "$DESTDIR/usr/share/zsh/site-functions" "$DESTDIR/usr/share/zsh/vendor-completions"
install -D -m 644 LICENSE "$DESTDIR/usr/share/doc/gpenergyd/copyright"
find "$DESTDIR$home" -name direct_url.json -delete

version=$("$python" -c 'import tomllib; print(tomllib.load(open("pyproject.toml", "rb"))["project"]["version"])')
mkdir "$DESTDIR/DEBIAN"
install -m 755 tools/packaging/debian/p* "$DESTDIR/DEBIAN"
echo "$config" >"$DESTDIR/DEBIAN/conffiles"
sed -e "s/@VERSION@/$version/" -e "s/@ARCHITECTURE@/$(dpkg --print-architecture)/" \
    -e "s/@PYTHON@/${python##*/}/" -e "s/@LIBC@/$(getconf GNU_LIBC_VERSION | cut -d ' ' -f 2)/" \
    -e "s/@SIZE@/$(du -sk "$DESTDIR" | cut -f 1)/" tools/packaging/debian/control >"$DESTDIR/DEBIAN/control"
(cd "$DESTDIR" && find usr -type f -exec md5sum {} + >DEBIAN/md5sums)
mkdir -p "$1"
dpkg-deb --root-owner-group -Zzstd -z3 --build "$DESTDIR" "$1"

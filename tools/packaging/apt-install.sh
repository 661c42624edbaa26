#!/bin/sh
# Installs those of the named Debian packages that are missing.
set -eu
if ! command -v apt-get >/dev/null; then
    echo "This needs your distribution's equivalent of these Debian packages: $*" >&2
    exit 1
fi

missing=
for package; do
    [ "$(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] || missing="$missing $package"
done
[ -n "$missing" ] || exit 0

if [ "$(id -u)" != 0 ]; then
    echo "Some packages are missing. Run: sudo apt-get install$missing" >&2
    exit 1
fi
echo "Installing$missing"
# One unreachable source must not stop an install from the others.
apt-get -qq update || true
DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends $missing

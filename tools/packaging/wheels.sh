#!/bin/sh
# Fills folder $1 with wheels of gpenergyd and of all that the service needs, to install without a network.
set -eu
. tools/packaging/settings.sh
find_python
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

can_build() {
    command -v cc && pkg-config --exists libsystemd &&
        "$python" -c 'import ensurepip, os, sysconfig; os.stat(sysconfig.get_path("include") + "/Python.h")'
}
can_build >/dev/null 2>&1 ||
    sh tools/packaging/apt-install.sh gcc libc6-dev pkg-config libsystemd-dev python3-dev python3-venv

# Built from a copy, so that root leaves no files in a user's checkout and no stale ones get in.
mkdir "$work/source"
tar -c --exclude=__pycache__ --exclude='*.so' pyproject.toml setup.py README.md LICENSE csrc gpenergyd |
    tar -x -C "$work/source"
"$python" -m venv "$work/venv"
echo "Building gpenergyd and fetching its libraries..."
"$work/venv/bin/pip" wheel --quiet --use-pep517 --wheel-dir "$work/wheels" "$work/source[plot,systemd]"
mkdir -p "$1"
rm -f "$1"/gpenergyd-*.whl
cp "$work"/wheels/*.whl "$1"

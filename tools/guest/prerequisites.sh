#!/bin/sh
# Installs what building and running the test guest needs.
exec sh tools/packaging/apt-install.sh qemu-system-x86 mmdebstrap fakeroot e2fsprogs \
    gcc libc6-dev pkg-config libsystemd-dev python3-dev python3-venv make libelf1 openjdk-17-jre-headless

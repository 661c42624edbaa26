#!/bin/sh
# Builds the test guest's disk, kernels, initrds and kernel headers in folder $1, from this machine's own Debian sources.
# This file is the whole recipe: the cache is keyed by its content.
set -eu
out=$1
suite=$(. /etc/os-release && echo "$VERSION_CODENAME")
work=$(mktemp -d "$out.XXXXXX")
trap 'rm -rf "$work"' EXIT

apt-get indextargets --format 'deb $(REPO_URI) $(RELEASE) $(COMPONENT)' 'Origin: Debian' 'Component: main' |
    sort -u >"$work/sources.list"

packages="systemd systemd-sysv udev dbus kmod initramfs-tools zstd linux-image-amd64 linux-image-6.12-amd64
    qemu-guest-agent python3 python3-venv python3-systemd make stress irqbalance gzip util-linux
    util-linux-extra procps man-db bash-completion zsh fish"
# What the lab runs. None of it starts at boot.
packages="$packages nginx-light php-fpm postgresql redis-server memcached gunicorn python3-flask nodejs
    openjdk-17-jre-headless runc cron apache2 haproxy caddy beanstalkd ruby ruby-webrick"

# Only virtio devices exist, and the other drivers are most of a kernel package. LLVM is PostgreSQL's JIT.
cat >"$work/dpkg.cfg" <<'END'
force-unsafe-io
path-exclude=/usr/share/doc/*
path-exclude=/usr/share/locale/*
path-exclude=/usr/share/man/*/*.gz
path-exclude=/usr/lib/*/libLLVM*
path-exclude=*/modules/*/kernel/sound/*.ko*
path-exclude=*/modules/*/kernel/drivers/*.ko*
path-include=*/modules/*/kernel/drivers/*virtio*
END

cat >"$work/prepare.sh" <<'END'
mkdir -p "$1/etc/initramfs-tools/conf.d"
printf 'MODULES=list\nCOMPRESS=zstd\nCOMPRESSLEVEL=1\nRESUME=none\nFSTYPE=ext4\n' >"$1/etc/initramfs-tools/conf.d/guest"
mkdir -p "$1/usr/share/initramfs-tools/modules.d"
printf '%s\n' virtio_pci virtio_blk virtio_console crc32c_generic ext4 >"$1/usr/share/initramfs-tools/modules.d/guest"
END

cat >"$work/finish.sh" <<'END'
# The lab's module is built outside the guest, against exactly this kernel.
release=$(basename "$1"/lib/modules/6.12.* -amd64)
mkdir "$1/headers"
(cd "$1/headers" && APT_CONFIG=$MMDEBSTRAP_APT_CONFIG apt-get -qq download \
    "linux-headers-$release-amd64" "linux-headers-$release-common" "linux-kbuild-$release")
echo force-unsafe-io >"$1/etc/dpkg/dpkg.cfg.d/99mmdebstrap"
echo guest >"$1/etc/hostname"
rm -f "$1/etc/resolv.conf" "$1/etc/apt/sources.list" "$1"/etc/apt/sources.list.d/* "$1/var/lib/man-db/auto-update"
chroot "$1" systemctl disable irqbalance nginx php8.2-fpm postgresql redis-server memcached cron \
    apache2 apache-htcacheclean haproxy caddy beanstalkd
chroot "$1" systemctl mask timers.target getty.target serial-getty@ttyS0 e2scrub_reap systemd-logind
chroot "$1" useradd --create-home visitor
END

mmdebstrap --variant=minbase --include="$(echo $packages)" --dpkgopt="$work/dpkg.cfg" \
    --setup-hook="sh -e $work/prepare.sh \"\$1\"" --customize-hook="sh -e $work/finish.sh \"\$1\"" \
    "$suite" "$work/root.tar" "$work/sources.list"

cd "$work"
mkdir root image
PATH=$PATH:/usr/sbin fakeroot sh -ec 'tar -xf root.tar -C root && mv root/headers . &&
    mkfs.ext4 -q -d root image/root.ext4 4G'
for kernel in 6.1 6.12; do
    cp root/boot/vmlinuz-$kernel.* image/vmlinuz-$kernel
    cp root/boot/initrd.img-$kernel.* image/initrd-$kernel
done
for package in headers/*.deb; do
    dpkg -x "$package" image/headers
done
mv image "$out"

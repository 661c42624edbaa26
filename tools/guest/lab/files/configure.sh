#!/bin/sh
# Sets up the lab's services in a fresh guest, and starts none of them.
set -eu
cd /srv/lab
cp nginx.conf /etc/nginx/sites-enabled/default
cp haproxy.cfg /etc/haproxy/
# HAProxy's unit wants /dev/log, which the guest lacks.
mkdir /etc/systemd/system/haproxy.service.d
printf '[Service]\nBindReadOnlyPaths=\n' >/etc/systemd/system/haproxy.service.d/no-log.conf
cp Caddyfile /etc/caddy/
cp index.html /var/www/html/
echo 'Listen 127.0.0.1:8100' >/etc/apache2/ports.conf
echo '127.0.0.1 localhost guest' >/etc/hosts
printf '%s\n' 'local all all trust' 'host all all 127.0.0.1/32 trust' >/etc/postgresql/15/main/pg_hba.conf
# The containers' database is a second copy, so that both can be up at once.
cp -a /var/lib/postgresql /srv/postgresql
mkdir -p /run/lab/rootfs /run/lab/pod/php
install -d -o postgres /run/lab/pod/postgresql
mount --bind / /run/lab/rootfs
mount --make-private /run/lab/rootfs

# Where things go and which Python runs them. Sourced by the other scripts, from the top of the checkout.
PREFIX=${PREFIX:-/usr/local}
DESTDIR=${DESTDIR:-}
WHEELS=${WHEELS:-}
home=$PREFIX/lib/gpenergyd
unit=$PREFIX/lib/systemd/system/gpenergyd.service
manual=$PREFIX/share/doc/gpenergyd
config=/etc/gpenergyd/gpenergyd.toml
export PIP_DISABLE_PIP_VERSION_CHECK=1
umask 022

fail() {
    echo "$*" >&2
    exit 1
}

need_root() {
    [ -n "$DESTDIR" ] || [ "$(id -u)" = 0 ] || fail "This needs root. Run: sudo make $1"
}

manages_service() {
    [ -z "$DESTDIR" ] && [ -d /run/systemd/system ]
}

# Sets $python. Root must not run an interpreter from someone's home, which the unit hides anyway.
find_python() {
    for name in ${SERVICE_PYTHON:-/usr/bin/python3 python3 python3.13 python3.12 python3.11}; do
        python=$("$name" -c 'import os, sys
if sys.version_info >= (3, 11): print(os.path.realpath(sys.executable))' 2>/dev/null) || continue
        case $python in
        '' | /home/* | /root/* | /tmp/*) ;;
        *) return ;;
        esac
    done
    fail "The service needs Python 3.11 or later, installed outside home folders. Name one with SERVICE_PYTHON=PATH."
}

#!/bin/sh
# Starts a program as container images do: it runs other programs first, and ends in exec.
cd "$(dirname "$0")"
exec "$@"

#!/bin/sh
# Installs Debian packages, and first says which, as sudo may ask for a password.
set -eu

sudo=$([ "$(id -u)" = 0 ] || echo sudo)
echo "Running: ${sudo:+sudo }apt-get install $*" >&2
exec $sudo sh -c 'apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "$@"' \
    apt-install "$@"

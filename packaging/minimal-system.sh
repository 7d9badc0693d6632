#!/bin/sh
# Usage: minimal-system.sh FOLDER
# Installs this Debian release with python3 and little else, for the tests of the wheels. Needs root.
set -eu
# shellcheck disable=SC1091
. /etc/os-release
rm -rf "$1.partial"
mkdir -p "$1.partial"
debootstrap --variant=minbase --include=python3,python3-venv,ca-certificates \
    "$VERSION_CODENAME" "$1.partial" > "$1.log" || { tail "$1.log" >&2; exit 1; }
mv "$1.partial" "$1"

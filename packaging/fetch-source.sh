#!/bin/sh
# Usage: fetch-source.sh PACKAGE FOLDER
# Unpacks a source package of this Debian release.
set -eu
here=$(dirname "$(realpath "$0")")
target=$(realpath -m "$2")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

"$here/debian-archive.sh" source source --download-only --only-source "$1"
dpkg-source --no-check --skip-patches --extract ./*.dsc source > /dev/null

# curl goes into the wheels, so it gets its security patches. Its last patches only rename the
# library, for Debian's builds with other TLS libraries. The other packages only serve tests, and
# their patches would fit them to Debian's paths.
if [ "$1" = curl ]; then
    grep -Ev '^(#|$|9[0-9]_|ZZZ)' source/debian/patches/series | while read -r name _; do
        patch --silent --force -d source -p1 < "source/debian/patches/$name"
    done
fi
mkdir -p "$(dirname "$target")"
mv source "$target"

#!/bin/sh
# Usage: fetch-curl.sh FOLDER
# Unpacks the source of this Debian release's curl, with its security patches. apt checks the
# signatures. It works on lists of its own, so it needs no root and leaves the system's alone.
set -eu
target=$(realpath -m "$1")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

mkdir -p lists/partial cache
# shellcheck disable=SC2016
apt-get indextargets --format 'deb-src $(REPO_URI) $(RELEASE) main' 'Origin: Debian' \
    'Created-By: Packages' | sort -u > sources.list
if [ ! -s sources.list ]; then
    echo "apt knows no Debian archive. Run apt-get update, or unpack curl's source in $1." >&2
    exit 1
fi
apt() {
    apt-get -qq -o Dir::Etc::SourceList="$work/sources.list" -o Dir::Etc::SourceParts=- \
        -o Dir::State::Lists="$work/lists" -o Dir::Cache="$work/cache" \
        -o APT::Sandbox::User="$(id -un)" "$@"
}
apt update
apt source --download-only curl
dpkg-source --no-check --skip-patches --extract ./*.dsc source > /dev/null

# The last patches only rename the library, for Debian's builds with other TLS libraries.
grep -Ev '^(#|$|9[0-9]_|ZZZ)' source/debian/patches/series | while read -r name _; do
    patch --silent --force -d source -p1 < "source/debian/patches/$name"
done
mkdir -p "$(dirname "$target")"
mv source "$target"

#!/bin/sh
# Usage: debian-archive.sh ARCHITECTURE ARGUMENT...
# Runs apt-get in the current folder, as on an empty system of this Debian release and the given
# architecture, or `source`. apt checks the signatures. It keeps its lists and its downloads in apt/,
# so it needs no root and leaves the system's alone. RELEASE may name another release.
set -eu
case $1 in
source) kind=deb-src architecture=$(dpkg --print-architecture) ;;
*) kind=deb architecture=$1 ;;
esac
shift

work=$PWD/apt
mkdir -p "$work/lists/partial" "$work/cache/archives/partial"
: > "$work/status"
apt-get indextargets --format "$kind \$(REPO_URI) ${RELEASE:-\$(RELEASE)} main" 'Origin: Debian' \
    'Created-By: Packages' ${RELEASE:+'Label: Debian'} | sort -u > "$work/sources.list"
if [ ! -s "$work/sources.list" ]; then
    echo "apt knows no Debian archive. Run apt-get update first." >&2
    exit 1
fi
apt() {
    apt-get -qq -o Dir::Etc::SourceList="$work/sources.list" -o Dir::Etc::SourceParts=- \
        -o Dir::State::Lists="$work/lists" -o Dir::State::Status="$work/status" \
        -o Dir::Cache="$work/cache" -o APT::Sandbox::User="$(id -un)" \
        -o APT::Architecture="$architecture" -o APT::Architectures="$architecture" "$@"
}
apt update
apt "$@"

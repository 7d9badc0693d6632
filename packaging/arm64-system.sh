#!/bin/sh
# Usage: arm64-system.sh FOLDER
# Unpacks this Debian release for arm64, with Python, a compiler and our libraries, in FOLDER/root.
# Its kernel is FOLDER/kernel. No program of it is run, so this needs no root and no emulator.
set -eu
here=$(dirname "$(realpath "$0")")
mkdir -p "$1"
cd "$1"

"$here/debian-archive.sh" arm64 install --download-only --yes --no-install-recommends \
    base-files base-passwd bash busybox ca-certificates coreutils dash libc-bin openssl util-linux \
    python3-dev gcc libc6-dev libstdc++6 libcurl4-openssl-dev libprotobuf-c-dev zlib1g-dev \
    linux-image-cloud-arm64

rm -rf root
for folder in bin sbin lib; do
    mkdir -p "root/usr/$folder"
    ln -s "usr/$folder" "root/$folder"
done
for package in apt/cache/archives/*.deb; do
    dpkg-deb --fsys-tarfile "$package" | tar -x -C root --keep-directory-symlink \
        --exclude=./usr/share/doc --exclude=./usr/share/locale --exclude=./usr/share/man \
        --exclude='*/lib/modules'
done

# What the packages' own scripts would have done.
cp root/usr/share/base-passwd/passwd.master root/etc/passwd
cp root/usr/share/base-passwd/group.master root/etc/group
echo "127.0.0.1 localhost" > root/etc/hosts
cat root/usr/share/ca-certificates/mozilla/*.crt > root/etc/ssl/certs/ca-certificates.crt
ln -s gcc root/usr/bin/cc
/usr/bin/python3 -m compileall -q -s root -p / root/usr/lib/python3.*

mv root/boot/vmlinuz-* kernel

#!/bin/sh
# Usage: musl-python.sh PART PREFIX
# Builds one part of a CPython that runs on musl, from Debian's source package, and installs it in
# PREFIX. `musl` comes first, and `python` last. The libraries are static.
set -eu
here=$(dirname "$(realpath "$0")")
part=$1
mkdir -p "$2/bin" "$2/include" "$2/lib"
prefix=$(realpath "$2")
triplet=$(uname -m)-linux-musl
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
export CC="$prefix/bin/cc" CFLAGS="-O1 -fPIC" MAKEFLAGS="-j$(nproc)"
export PKG_CONFIG_LIBDIR="$prefix/lib/pkgconfig"

enter_source() {
    "$here/fetch-source.sh" "$1" "$work/source"
    cd "$work/source"
}

# Debian 12's musl cannot load today's musllinux wheels, which have packed relocations.
build_musl() {
    export RELEASE=trixie
    enter_source musl
    CC=gcc CFLAGS='' ./configure --prefix="$prefix" --syslibdir="$prefix/lib" --disable-static \
        --enable-wrapper=gcc
    make install
    ln -sf /usr/include/linux /usr/include/asm-generic "/usr/include/$(gcc -print-multiarch)/asm" \
        "$prefix/include"

    # musl-gcc gives glibc's name for the platform, by which CPython would find glibc's headers, and
    # would not load musllinux wheels. -B has -print-file-name look in the prefix.
    cat > "$CC" <<END
#!/bin/sh
case "\$1" in -print-multiarch | --print-multiarch) echo $triplet; exit ;; esac
exec "$prefix/bin/musl-gcc" -B"$prefix/lib" "\$@"
END
    chmod +x "$CC"
}

build_zlib() {
    enter_source zlib
    ./configure --static --prefix="$prefix"
    make install
}

build_libffi() {
    enter_source libffi
    ./configure --prefix="$prefix" --disable-shared --disable-docs --disable-multi-os-directory
    make install
}

build_sqlite() {
    enter_source sqlite3
    ./configure --disable-tcl
    make sqlite3.c
    "$CC" -O0 -fPIC -c sqlite3.c
    ar rcs "$prefix/lib/libsqlite3.a" sqlite3.o
    cp sqlite3.h "$prefix/include"
}

build_protobuf_c() {
    enter_source protobuf-c
    "$CC" -O2 -fPIC -c protobuf-c/protobuf-c.c
    ar rcs "$prefix/lib/libprotobuf-c.a" protobuf-c.o
    install -D -t "$prefix/include/protobuf-c" protobuf-c/protobuf-c.h
}

build_openssl() {
    enter_source openssl
    ./Configure --prefix="$prefix" --libdir=lib --openssldir=/usr/lib/ssl no-shared no-module \
        no-tests no-async
    make install_dev
}

build_python() {
    enter_source "$(basename "$(realpath /usr/bin/python3)")"
    CFLAGS='' ./configure --prefix="$prefix" --build="$triplet" --with-openssl="$prefix" \
        --disable-test-modules --without-ensurepip --without-static-libpython OPT="-DNDEBUG -O2 -fwrapv" \
        CPPFLAGS="-I$prefix/include" LDFLAGS="-L$prefix/lib"
    make
    make install
    "$prefix/bin/python3" -c 'import ctypes, sqlite3, ssl, zlib'
}

echo "Building $part for musl"
log=$prefix/$part.log
trap '[ $? = 0 ] || tail -n 40 "$log" >&3; rm -rf "$work"' EXIT
exec 3>&2 > "$log" 2>&1
"build_$part"

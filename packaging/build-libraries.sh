#!/bin/sh
# Usage: build-libraries.sh CURL_SOURCE PREFIX
# Makes a prefix in which -lcurl and -lprotobuf-c link statically. A distribution's libcurl would
# bring some thirty libraries along, several under the LGPL; this one speaks only HTTP and HTTPS.
set -eu
source=$(realpath "$1")
mkdir -p "$2/lib" "$2/include"
prefix=$(realpath "$2")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# The paths of the build machine's authorities would be wrong elsewhere: they are found at run time.
cmake -S "$source" -B "$work" --log-level=ERROR -Wno-dev -Wno-deprecated --no-warn-unused-cli \
    -DCMAKE_BUILD_TYPE=MinSizeRel -DCMAKE_POSITION_INDEPENDENT_CODE=ON \
    -DCMAKE_C_FLAGS='-ffunction-sections -fdata-sections' -DCMAKE_POLICY_VERSION_MINIMUM=3.5 \
    -DBUILD_SHARED_LIBS=OFF -DBUILD_CURL_EXE=OFF -DBUILD_TESTING=OFF -DENABLE_MANUAL=OFF \
    -DHTTP_ONLY=ON -DCURL_USE_OPENSSL=ON -DCURL_DISABLE_OPENSSL_AUTO_LOAD_CONFIG=ON \
    -DCURL_CA_BUNDLE=none -DCURL_CA_PATH=none -DCURL_DISABLE_COOKIES=ON \
    -DCURL_ZLIB=OFF -DCURL_BROTLI=OFF -DCURL_ZSTD=OFF -DUSE_NGHTTP2=OFF -DUSE_LIBIDN2=OFF \
    -DCURL_USE_LIBPSL=OFF -DCURL_USE_LIBSSH2=OFF > "$work/log" 2>&1 &&
    cmake --build "$work" --parallel "$(nproc)" >> "$work/log" 2>&1 ||
    { cat "$work/log" >&2; exit 1; }
cp "$work/lib/libcurl.a" "$prefix/lib/libcurl-http.a"
cp -r "$source/include/curl" "$prefix/include"

# Where the system has no archive, the shared library is linked, and auditwheel bundles it.
library() {
    archive=$("${CC:-cc}" -print-file-name="lib$1.a")
    if [ -f "$archive" ]; then echo "$archive"; else "${CC:-cc}" -print-file-name="lib$1.so"; fi
}
echo "INPUT($(library protobuf-c))" > "$prefix/lib/libprotobuf-c.so"
echo "INPUT($prefix/lib/libcurl-http.a $(library ssl) $(library crypto) -ldl)" \
    > "$prefix/lib/libcurl.so"

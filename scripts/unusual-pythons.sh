#!/usr/bin/env bash
# Fetch a free-threaded Python, and Pythons that run on the glibc of RHEL 8 and of CentOS 7, for
# `make test-slow`. Where that fails, their tests skip, and say so.
set -euo pipefail
command -v micromamba >/dev/null || exit 0

create() {
    micromamba create --yes --quiet --prefix "$1" --override-channels --channel conda-forge \
        "${@:2}" >/dev/null
}

# An RPATH, unlike a RUNPATH, also holds for the modules that Python loads later.
move_to_own_glibc() {
    local libc=$1/x86_64-conda-linux-gnu/sysroot/lib64
    # A copy, since micromamba may have linked the file to its cache.
    cp "$1/bin/python" "$1/bin/moved" &&
        "$1/bin/patchelf" --set-interpreter "$libc/ld-linux-x86-64.so.2" \
            --force-rpath --set-rpath "$libc:$1/lib" "$1/bin/moved" &&
        mv "$1/bin/moved" "$1/bin/python3-old-glibc"
}

prefix=$PWD/.pythons/3.14t
[ -x "$prefix/bin/python" ] || create "$prefix" python-freethreading=3.14 ||
    echo "Could not fetch a free-threaded Python; its tests will skip." >&2

[ "$(uname -sm)" = "Linux x86_64" ] || exit 0
for glibc in 2.28 2.17; do
    prefix=$PWD/.pythons/glibc-$glibc
    [ ! -x "$prefix/bin/python3-old-glibc" ] || continue
    { create "$prefix" python=3.11 patchelf "sysroot_linux-64=$glibc" &&
        move_to_own_glibc "$prefix"; } ||
        echo "Could not fetch glibc $glibc; its tests will skip." >&2
done

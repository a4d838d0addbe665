#!/usr/bin/env bash
# Build CPython on musl from Debian's sources, for `make test-slow`: once with a shared libc, as
# Alpine has it, and once with no shared library at all. Where that fails, their tests skip.
set -euo pipefail
prefix=$PWD/.pythons/musl
[ ! -e "$prefix/.complete" ] || exit 0

# From the mirror that apt already uses, with lists of our own, so that it needs no root.
fetch_sources() {
    mkdir -p apt/lists/partial apt/none
    # shellcheck disable=SC2016
    apt-get indextargets --format 'deb-src $(REPO_URI) $(RELEASE) main' 'Label: Debian' |
        sort -u >apt/sources.list
    local apt=(
        apt-get -qq -o "Dir::Etc::SourceList=$PWD/apt/sources.list" -o "Dir::Cache=$PWD/apt"
        -o "Dir::Etc::SourceParts=$PWD/apt/none" -o "Dir::State::Lists=$PWD/apt/lists"
    )
    local python
    python=$(apt-cache depends python3 | grep -oE 'python3\.[0-9]+' | sort -u)
    "${apt[@]}" update
    "${apt[@]}" source --download-only "$python" libffi
    mkdir python libffi
    tar -xf python3*.orig.tar.?z -C python --strip-components 1
    tar -xf libffi*.orig.tar.?z -C libffi --strip-components 1
}

build_libffi() (
    cd libffi
    # Its static trampolines need the kernel's headers, which musl-gcc does not see.
    ./configure --prefix "$prefix" --disable-shared --with-pic --disable-docs \
        --disable-exec-static-tramp --disable-multi-os-directory
    make install
)

# Every module is built in, and Python runs from where it was built.
build_python() (
    cd python
    MODULE_BUILDTYPE=static OPT='-O1 -DNDEBUG' ./configure --disable-test-modules
    if ! grep -q '^_ctypes ' Modules/Setup.stdlib; then # before Python 3.12
        cp Modules/Setup.stdlib Modules/Setup.local
        echo '*static*' >>Modules/Setup.local
        echo "_ctypes $(cd Modules && echo _ctypes/{_ctypes,callbacks,callproc,stgdict,cfield}.c)" \
            "$(pkg-config --cflags --libs libffi)" >>Modules/Setup.local
    fi
    make Makefile
    make -j"$(nproc)" python pybuilddir.txt
    mv python python3
    make python LINKFORSHARED=-static
    mkdir static
    mv python static/python3
    echo "../$(cat pybuilddir.txt)" >static/pybuilddir.txt
    ln -s ../Lib static/Lib
)

if ! command -v musl-gcc >/dev/null || ! command -v apt-get >/dev/null; then
    echo "Building Python on musl needs Debian's musl-tools; its tests will skip." >&2
    exit 0
fi
echo "Building Python on musl, which takes a few minutes." >&2
rm -rf "$prefix" && mkdir -p "$prefix" && cd "$prefix"
# Debian's musl-gcc names glibc's folders when asked, which Python's configure takes for an error.
printf '#!/bin/sh\n[ "$1" = --print-multiarch ] || exec musl-gcc "$@"\n' >gcc && chmod +x gcc
export CC=$prefix/gcc PKG_CONFIG_LIBDIR=$prefix/lib/pkgconfig MAKEFLAGS=
# In the background, since a shell ignores errors in the condition of an `if`.
(fetch_sources; build_libffi; build_python; touch .complete) >build.log 2>&1 &
wait $! || echo "That failed, as $prefix/build.log tells; its tests will skip." >&2

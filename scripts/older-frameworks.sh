#!/usr/bin/env bash
# An environment with PyTorch 2.1, and TensorFlow 2.15 with Keras 2, for `make test-older`.
# PyTorch comes from conda-forge, since PyPI's build of it brings gigabytes of CUDA along.
set -euo pipefail
prefix=$PWD/.pythons/older
[ ! -e "$prefix/.complete" ] || exit 0
if ! command -v micromamba >/dev/null; then
    echo "This needs micromamba on PATH. Install it, and run make again." >&2
    exit 2
fi
micromamba create --yes --quiet --prefix "$prefix" --channel conda-forge \
    python=3.10 pip 'pytorch=2.1.2=cpu_generic*' 'numpy<2' 'setuptools<80'
"$prefix/bin/python" -m pip install --quiet 'tensorflow-cpu==2.15.*'
touch "$prefix/.complete"

#!/usr/bin/env bash
# The tests attach to every CPython that they find. Fetch the supported ones that are missing,
# where micromamba is at hand; otherwise their tests skip, and say so.
set -euo pipefail
command -v micromamba >/dev/null || exit 0
for version in 3.9 3.10 3.11 3.12 3.13 3.14 3.15; do
    if [ -x ".pythons/$version/bin/python" ] || [ -x "/usr/bin/python$version" ] ||
        compgen -G "${PYENV_ROOT:-$HOME/.pyenv}/versions/$version.*/bin/python" >/dev/null; then
        continue
    fi
    micromamba create --yes --quiet --prefix "$PWD/.pythons/$version" \
        --channel conda-forge "python=$version" >/dev/null ||
        echo "Could not fetch Python $version; its tests will skip." >&2
done

#!/usr/bin/env bash
# Unpack into .tools/ the old packages whose `pynvml` module hides NVIDIA's, for `make test-slow`.
# Usage: old-pynvml.sh PIP
set -euo pipefail
for package in pynvml==11.5.3 nvidia-ml-py3==7.352.0; do
    folder=.tools/old-pynvml/${package%==*}
    [ -d "$folder" ] || "$1" install --quiet --no-deps --target "$folder" "$package" ||
        echo "Could not fetch $package; its test will skip." >&2
done

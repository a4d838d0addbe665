#!/usr/bin/env bash
# The tests start an sshd and a Prometheus of their own. Unpack those that are missing into .tools/,
# which installs no service and opens no port. Where that fails, their tests skip, and say so.
set -euo pipefail
tools=$PWD/.tools
export PATH=$tools/openssh/bin:$tools/openssh/sbin:$tools/prometheus/bin:$PATH:/usr/sbin
export PATH=$PATH:$tools/debian/usr/bin:$tools/debian/usr/sbin

from_conda_forge() {
    command -v micromamba >/dev/null &&
        micromamba create --yes --quiet --prefix "$tools/$1" --override-channels \
            --channel conda-forge "$1" >/dev/null
}

# Also the libraries that the packages need and the system lacks.
from_debian() (
    command -v apt-get >/dev/null || exit
    mkdir -p "$tools/${into:-debian}" && cd "$tools/${into:-debian}" || exit
    mapfile -t lacking < <(apt-get install --simulate --no-install-recommends "$@" |
        awk '$1 == "Inst" && $2 ~ /^lib/ && $2 !~ /^libjs-/ { print $2 }')
    apt-get download -qq "$@" "${lacking[@]}" || exit
    for package in *.deb; do dpkg -x "$package" . && rm "$package"; done
)

if ! { command -v sshd && command -v ssh && command -v ssh-keygen; } >/dev/null; then
    from_conda_forge openssh || from_debian openssh-server openssh-client ||
        echo "Could not fetch OpenSSH; the tests of other machines will skip." >&2
fi
if [ "${1:-}" = slow ] && [ ! -d "$tools/slurm/usr" ]; then
    into=slurm from_debian slurmctld slurmd slurm-client slurm-wlm-basic-plugins munge ||
        echo "Could not fetch Slurm; its test will skip." >&2
fi
# conda-forge's Prometheus comes without it.
if [ "${1:-}" = slow ] && ! command -v promtool >/dev/null; then
    from_debian prometheus || echo "Could not fetch promtool; the test of names will skip." >&2
fi
if ! command -v prometheus >/dev/null; then
    from_conda_forge prometheus || from_debian prometheus ||
        echo "Could not fetch Prometheus; the test that scrapes will skip." >&2
fi

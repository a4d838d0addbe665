"""Print constraints.txt for the packages that this Python has installed."""

import platform
import re
import sys
import sysconfig
from importlib.metadata import Distribution, distributions

HEADER = """\
# The versions that the tests last passed with. `make constraints` writes this file.
# A pin on compiled code holds only where its wheel fits; elsewhere pip chooses the version."""
UNPINNED = {"mlwatch", "pip"}
# The Makefile asks for this very version on every machine.
PINNED_EVERYWHERE = {"torch"}


def conditions(package: Distribution) -> list[str]:
    """Under which this version is sure to install."""
    tags = re.findall(r"^Tag: \S+-(\S+)-(\S+)$", package.read_text("WHEEL") or "", re.MULTILINE)
    needs_this_abi = any(abi not in ("none", "abi3") for abi, _ in tags)
    found = []
    if needs_this_abi or "<" in package.metadata.get("Requires-Python", ""):
        found.append(f'python_version == "{sysconfig.get_python_version()}"')
    if any(system != "any" for _, system in tags):
        found.append(f'sys_platform == "{sys.platform}"')
        found.append(f'platform_machine == "{platform.machine()}"')
    return found


def pins() -> dict[str, str]:
    found = {}
    for package in distributions():
        name = re.sub(r"[-_.]+", "-", package.name).lower()
        # A label such as +cpu names a build that PyPI does not have.
        version = package.version.partition("+")[0]
        marker = "" if name in PINNED_EVERYWHERE else " and ".join(conditions(package))
        if name not in UNPINNED:
            found[name] = f"{name}=={version}; {marker}" if marker else f"{name}=={version}"
    return found


if __name__ == "__main__":
    print(HEADER, *(pin for _, pin in sorted(pins().items())), sep="\n")

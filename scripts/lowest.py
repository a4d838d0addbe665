"""Print each dependency in pyproject.toml, pinned to the lowest version that it admits."""

import re
import sys
import tomllib
from pathlib import Path

PYPROJECT = Path(__file__).resolve().parent.parent / "pyproject.toml"


def lowest(requirement: str) -> str:
    match = re.match(r"([\w.-]+)>=([\w.]+)[^;]*(;.*)?", requirement)
    if match is None:
        sys.exit(f"{requirement} does not start with a lowest version, as in name>=1.2.")
    name, version, marker = match.groups("")
    return f"{name}=={version}{marker}"


if __name__ == "__main__":
    for requirement in tomllib.loads(PYPROJECT.read_text())["project"]["dependencies"]:
        print(lowest(requirement))

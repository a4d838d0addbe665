"""Inputs on which `make fuzz` once found a crash, a hang or unbounded memory."""

from pathlib import Path

import pytest

from tests.fuzz.targets import TARGETS

FOUND = sorted(Path(__file__).with_name("found").iterdir())


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("path", FOUND, ids=lambda path: path.name)
def test_it_is_read_or_refused(path):
    TARGETS[path.name.partition("-")[0]](path.read_bytes())

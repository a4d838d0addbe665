import json
import os
import subprocess

import pytest

from tests.helpers import ROOT, script_path
from tests.pythons import every_build

UNKNOWN = [None, None, None]
# The epoch, the epochs, and the turns that are left.
EXPECTED = {
    "steps": [None, None, 40],
    "within blocks": [4, 10, 7],
    "from one": [4, 10, 7],
    "resumed": [8, 10, 2],
    "resumed after": [8, 10, 2],
    "folds": [4, 10, None],
    "module": [2, 4, 2],
    **dict.fromkeys(("trials", "endless", "after the loop", "in a generator"), UNKNOWN),
}


@pytest.mark.parametrize("python", every_build())
def test_a_loop_tells_its_length_only_where_it_is_the_whole_run(python):
    done = subprocess.run(
        [python, script_path("loop_shapes")],
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == EXPECTED

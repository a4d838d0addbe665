"""Find the lines that choose how many threads a job computes with."""

from __future__ import annotations

import ast

from mlwatch.recording.records import Site
from mlwatch.source.program import Program
from mlwatch.source.stores import MAX_SITES

_SETTERS = ("set_num_threads", "set_intra_op_parallelism_threads", "setNumThreads")


def lines_setting_threads(program: Program) -> list[Site]:
    calls = [call for name in _SETTERS for call in program.calls.get(name, ())]
    texts = program.within(None, ast.Constant)
    variables = [text for text in texts if str(text.value).endswith("_NUM_THREADS")]
    return list(dict.fromkeys(map(program.site, [*calls, *variables])))[:MAX_SITES]

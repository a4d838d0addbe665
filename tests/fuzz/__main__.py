"""Fuzz with atheris: `python -m tests.fuzz frames|recordings SECONDS [CORPUS]`.

An input that fails is written to `found/`, where the tests replay it from then on.
"""

import importlib
import sys
import tempfile
import warnings
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["mlwatch"]):
    targets = importlib.import_module("tests.fuzz.targets")
seeds, mutators = (importlib.import_module(f"tests.fuzz.{each}") for each in ("seeds", "mutators"))

name, seconds, *kept = sys.argv[1:]
corpus = Path(kept[0] if kept else tempfile.mkdtemp(dir=targets.SCRATCH.name))
corpus.mkdir(exist_ok=True)
if not any(corpus.iterdir()):
    getattr(seeds, name)(corpus)
warnings.simplefilter("ignore", RuntimeWarning)  # NumPy's, about absurd numbers
flags = {
    "max_total_time": seconds,
    "artifact_prefix": f"{Path(__file__).with_name('found')}/{name}-",
    "max_len": 2**16,
    "timeout": 10,
    "rss_limit_mb": 4096,  # atheris itself grows with each input
    "verbosity": 0,
    "print_final_stats": 1,
}
arguments = [sys.argv[0], str(corpus), *(f"-{flag}={value}" for flag, value in flags.items())]
atheris.Setup(arguments, targets.TARGETS[name], custom_mutator=getattr(mutators, name))
atheris.Fuzz()

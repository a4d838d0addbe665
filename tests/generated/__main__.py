"""The long run: `python -m tests.generated [GENERATOR or REMEDY ...] --programs N --first SEED`."""

import argparse
import sys

from tests.generated.bench import Tally, open_bench
from tests.generated.program import GENERATORS, load_generator

# A fresh child now and then, since the frameworks keep something of every program.
PROGRAMS_PER_CHILD = 100


def try_all(name, seeds, verbose):
    tally = Tally(name)
    for start in range(0, len(seeds), PROGRAMS_PER_CHILD):
        with open_bench(name) as bench:
            for seed in seeds[start : start + PROGRAMS_PER_CHILD]:
                trial = bench.run(seed)
                tally.add(trial)
                if trial.problems:
                    print(trial, flush=True)
                elif verbose:
                    print(f"Seed {seed}, {trial.state}: {trial.detail}", flush=True)
        print(tally, flush=True)
    return tally.passed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help=f"a remedy, or one of {', '.join(GENERATORS)}")
    parser.add_argument("--programs", type=int, default=1000)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--verbose", action="store_true", help="print every answer")
    args = parser.parse_args()
    names = [
        name
        for name in GENERATORS
        if not args.only or name in args.only or load_generator(name).REMEDY in args.only
    ]
    if not names:
        parser.error(f"no generator is for {' or '.join(args.only)}")
    seeds = range(args.first, args.first + args.programs)
    passed = [try_all(name, seeds, args.verbose) for name in names]
    return 0 if all(passed) else 1


sys.exit(main())

"""Divides its time among its functions, and holds up a step when told: `collect` or `nap`."""

import gc
import select
import sys
import time

import mlwatch

kept = [[] for _ in range(1_000_000)] if "heap" in sys.argv else []


def load():
    time.sleep(0.004)  # a fifth


def augment():
    time.sleep(0.016)  # the rest <b>


def step():
    load()
    augment()
    if select.select([sys.stdin], [], [], 0)[0]:
        if input() == "collect":
            gc.collect()
        else:
            time.sleep(1.2)  # nap
    mlwatch.step()


print("ready", flush=True)
while True:
    step()

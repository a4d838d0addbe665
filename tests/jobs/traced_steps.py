"""Keeps a megabyte in a function's variable, and says when a step is being traced."""

import sys
import time

import mlwatch


def main(step_s):
    kept = bytearray(2**20)
    print("ready", flush=True)
    while kept:
        if sys.gettrace():
            print("traced", flush=True)
        time.sleep(step_s)
        mlwatch.step()


main(float(sys.argv[1]))

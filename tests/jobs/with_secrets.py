"""Fills one of two lists whose keys differ only in a password. A line of input crashes it."""

import select
import sys
import time

import numpy as np

import mlwatch

pools = {"postgres://bob:SECRET1@db": [np.ones(2**20)], "postgres://bob:SECRET2@db": []}
mlwatch.listen()
print("ready", flush=True)
while not select.select([sys.stdin], [], [], 0)[0]:
    pools["postgres://bob:SECRET2@db"].append(np.ones(2**14))  # leak
    mlwatch.log("rows of postgres://bob:SECRET1@db", 1)
    mlwatch.log("rows of postgres://bob:SECRET2@db", 2)
    password = "SECRET3"
    mlwatch.step()
    time.sleep(0.02)
raise ConnectionError(f"no way into postgres://bob:{password}@db")

"""Loops of many shapes. It prints what the probe reads in each."""

import contextlib
import json
import sys

import mlwatch

mlwatch.listen()
package = sys.modules["_mlwatch_probe.probe"].__package__
course = __import__(f"{package}.observers.course", fromlist=["Course"])
seen = {}


def look(name, is_the_moment=True):
    position = course.find_position()[0]  # at every turn, so that the code gets specialised
    if is_the_moment:
        seen[name] = [position.epoch, position.epochs, position.left]


def steps():
    for step in range(100):
        look("steps", step == 59)


def within_blocks():
    with contextlib.nullcontext():
        try:
            for epoch in range(10):
                with contextlib.nullcontext():
                    for batch in [0, 1, 2]:
                        if batch == 1:
                            continue
                        print(end=str(look("within blocks", epoch == 3) or ""))
        finally:
            pass


def from_one(epochs=10):
    def one_epoch(number):
        while True:
            look("from one", number == 4)
            if number:
                break

    for epoch in range(1, epochs + 1):
        with contextlib.suppress(KeyError):
            one_epoch(epoch)


def resumed(start=5):
    for epoch in range(start, 10):
        try:
            look("resumed", epoch == 7)
        except KeyError:
            continue


def resumed_after(last=4):
    for epoch in range(last + 1, 10):
        look("resumed after", epoch == 7)


def folds():
    for _fold in range(5):
        for epoch in range(10):
            look("folds", epoch == 3)


def trials():
    for _trial in range(5):
        for _step in range(10):
            look("trials")


def endless(turns=0):
    while turns < 3:
        turns += 1
        for _step in range(10):
            look("endless")


def after_the_loop():
    for _step in range(10):
        with contextlib.nullcontext():
            break
    look("after the loop")


def in_a_generator():
    def turns():
        for _step in range(3):
            yield look("in a generator")

    list(turns())


steps(), within_blocks(), from_one(), resumed(), resumed_after(), folds(), trials(), endless()
after_the_loop(), in_a_generator()
for epoch in range(4):
    look("module", epoch == 1)
print(json.dumps(seen))

"""Runs a seeded episode again and again, and prints its results each time.

Each line of input names the next case. An episode under a remedy must match one without.
"""

import json
import queue
import sys
import threading


def serve(cases):
    requests = queue.SimpleQueue()
    threading.Thread(target=lambda: [*map(requests.put, sys.stdin)], daemon=True).start()
    print("ready", flush=True)
    while True:
        tag, name = requests.get().split()
        episode = cases[name]()
        while requests.empty():
            print(tag, json.dumps(episode()), flush=True)

"""Steps whose backward pass runs in the engine's thread.

`python threaded_steps.py CASE [own-thread] [cuda]`
"""

import sys
import threading
import time

import engine_thread
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

torch.set_num_threads(1)
if "cuda" in sys.argv:
    torch.set_default_device("cuda")
if "own-thread" not in sys.argv:
    engine_thread.install()
wide, head = nn.Sequential(nn.Linear(32, 4096), nn.Tanh()), nn.Linear(4096, 32)
optimizer = torch.optim.SGD([*wide.parameters(), *head.parameters()], 1e-3)


def loss_of():
    return checkpoint(lambda x: head(wide(x)), torch.ones(512, 32), use_reentrant=False).mean()


def recomputing():
    optimizer.zero_grad()
    loss_of().backward()  # recomputing
    optimizer.step()


def updating_in_backward():
    loss = loss_of()
    loss.register_hook(lambda _: optimizer.step() or optimizer.zero_grad())
    loss.backward()


class Lingering(nn.Module):
    def forward(self, begun, released):
        begun.set()
        released.wait()


def beside_another_model():
    """Another thread's model is called during the backward pass, and returns after it."""
    begun, released = threading.Event(), threading.Event()
    thread = threading.Thread(target=Lingering(), args=(begun, released))
    loss = loss_of()
    loss.register_hook(lambda _: thread.start() or (begun.wait() and None))
    loss.backward()
    released.set()
    thread.join()
    optimizer.step()


def expanding(form=nn.Parameter(torch.ones(400, 400))):  # noqa: B008
    form.expand(500, -1, -1).bmm(torch.ones(500, 400, 1)).mean().backward()  # expanding
    optimizer.step()
    time.sleep(0.1)


kept = []


def keeping_graphs():
    """It says whether a late backward pass gives what an early one would have."""
    kept.append(wide(torch.ones(8, 32)).square().mean())
    optimizer.zero_grad()
    optimizer.step()
    if len(kept) % 50 == 0:
        gradients = [torch.autograd.grad(kept[n], wide[0].bias, retain_graph=True) for n in (0, -1)]
        print("same", torch.equal(gradients[0][0], gradients[1][0]), flush=True)


step = globals()[sys.argv[1]]
step()
print("ready", flush=True)
while True:
    step()
    time.sleep(0.02)

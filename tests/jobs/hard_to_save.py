"""Jobs whose state is hard to save whole. `python hard_to_save.py CASE [FOLDER]`."""

import signal
import sys
import threading
import time

import torch
from torch import nn

torch.manual_seed(0)


def train(model, loss=lambda model: model(torch.ones(4)).sum()):
    optimizer = torch.optim.SGD([each for each in model.parameters() if each.requires_grad], 0.1)
    for step in range(10**6):
        optimizer.zero_grad()
        loss(model).backward()
        optimizer.step()
        print("ready" if step == 1 else "", flush=True)
        time.sleep(0.02)


def numbered(number):
    model = nn.Linear(4, 1)
    nn.init.constant_(model.bias, number)
    return model


class Lost(nn.Linear):
    pass


def crowd():
    members = [numbered(number) for number in range(100)]
    trials = {f"trial {n}": {"model": numbered(n), "score": n} for n in range(100, 170)}
    records = [{"id": [number]} for number in range(20_000)]
    records[12_345]["model"] = Lost(4, 1)
    dropped = numbered(-1)
    dropped.cycle = [dropped]
    del dropped
    train(members[0] if trials else None)


class Slow(nn.Linear):
    """Its first save lasts until the job's handler has raised."""

    raised = threading.Event()

    def state_dict(self, *args, **kwargs):
        try:
            print("saving", flush=True)
            self.raised.wait()
        except Exception:  # as a library might
            pass
        return super().state_dict(*args, **kwargs)


def alarmed():
    class Alarm:
        def __call__(self, *_):
            signal.signal(signal.SIGUSR1, signal.SIG_IGN)
            Slow.raised.set()
            raise TimeoutError

    signal.signal(signal.SIGUSR1, Alarm())
    model = Slow(4, 1)
    while True:
        try:
            train(model)
        except TimeoutError:
            print("caught", flush=True)


class WithExtras(nn.Linear):
    def get_extra_state(self):
        return {"steps": range(7), "lock": threading.Lock()}


def extras():
    train(WithExtras(4, 1))


def adapted(folder):
    import peft
    import transformers

    base = transformers.AutoModelForCausalLM.from_pretrained(folder)
    model = peft.get_peft_model(base, peft.LoraConfig(r=2, target_modules=["q_proj", "v_proj"]))
    model.base_model.model.model.norm.requires_grad_(True)
    tokens = torch.arange(8)[None]

    def loss(model):
        print("logits", model(tokens).logits.sum().item(), flush=True)
        return model(tokens, labels=tokens).loss

    train(model, loss)


globals()[sys.argv[1]](*sys.argv[2:])

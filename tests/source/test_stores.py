from collections import Counter
from textwrap import dedent

import pytest

from mlwatch.recording.records import Holder
from mlwatch.source import Program, stores_into, why_still_needed


def program_of(source, **options):
    program = Program()
    program.add("train.py", dedent(source), **options)
    return program


def holder(path, scope="__main__", kind="list", owner=()):
    return Holder(path=path, scope=scope, type=kind, owner=list(owner), file="train.py")


CASES = {
    "an alias": (
        """
        class Trainer:
            def __init__(self):
                self.history = {"loss": [], "accuracy": []}
            def log(self, loss):
                losses = self.history["loss"]
                losses.append(loss)  # here
                self.history["accuracy"].append(1)
        """,
        holder("trainer.history['loss']", owner=["Trainer"]),
    ),
    "a namesake in another class": (
        """
        class Kept:
            def add(self, x):
                self.items.append(x)  # here
        class Bounded:
            def add(self, x):
                self.items.append(x)
        """,
        holder("run.cache.items", owner=["Kept"]),
    ),
    "a namesake in another function": (
        """
        def train():
            total = 0
            for x in data:
                total += x  # here
        def evaluate():
            for x in data:
                total += x
        """,
        holder("total", "train()", "Tensor"),
    ),
    "a parameter": (
        """
        def remember(into, x):
            into.setdefault("all", []).append(x)  # here
        while True:
            remember(results, 1)
        """,
        holder("results['all']"),
    ),
    "a reset beside the sum": (
        """
        for epoch in epochs:
            total = torch.zeros(1)
            for x in data:
                total = total + x  # here
        """,
        holder("total", kind="Tensor"),
    ),
    "in-place methods": (
        """
        class Norm:
            def forward(self, x):
                self.mean.mul_(0.9).add_(x.mean())  # here
        """,
        holder("net[1].mean", kind="Tensor", owner=["Norm", "Module"]),
    ),
    "a library's object": (
        """
        metric = Metric(average="macro")
        for x in data:
            metric.update(x)  # here
        print(metric.compute())
        """,
        holder("metric.preds", owner=["Metric"]),
    ),
    "hooks": (
        """
        def look(net):
            net.register_forward_pre_hook(before)
            net.register_forward_hook(after)  # here
        """,
        holder("net._forward_hooks", kind="OrderedDict"),
    ),
    "nothing to go by": (
        """
        for x in data:
            engine.run(x)
            engine.plot(x)
        """,
        holder("engine.state.events", owner=["State"]),
    ),
}


@pytest.mark.parametrize(("source", "held"), CASES.values(), ids=CASES)
def test_only_the_line_that_fills_the_holder_is_named(source, held):
    marked = [n for n, line in enumerate(source.split("\n"), 1) if line.endswith("# here")]
    assert [site.line for site in stores_into(program_of(source), held, Counter())] == marked


@pytest.mark.parametrize(
    "use",
    [
        "print(f'{sum(kept) / len(kept):.3f}')",
        "best = min(kept, key=lambda x: x.item()); log.info('%s', best)",
        "mean = torch.stack(kept[-10:]).mean(); writer.add_scalar('loss', mean)",
        "(loss - kept[-1].detach()).backward()",
        "def show(values):\n    return [float(v) for v in values]\nshow(kept)",
        "if kept[-1] < kept[0]: loss.backward()",
    ],
)
def test_uses_that_cannot_reach_a_gradient_are_proven_so(use):
    assert why_still_needed(program_of(f"kept.append(loss)\n{use}"), holder("kept")) is None


@pytest.mark.parametrize(
    "use",
    [
        "sum(kept).backward()",
        "total = 0\nfor each in kept:\n    total += each\ntotal.backward()",
        "scaler.scale(kept[0]).backward()",
        "torch.autograd.grad(outputs=kept, inputs=weights)",
        "kept[0]['tape'].gradient(a, b)",
        "def finish(values):\n    values[0].backward()\nfinish(kept)",
        "def total():\n    return sum(kept)\ntotal().backward()",
        "def training_step(self):\n    return sum(kept)",
        "other = {}\nother['all'] = kept\nother['all'][0].backward()",
        "kept = shared\nshared[0].backward()",
        "list(map(lambda x: x.backward(), kept))",
        "[each.backward() for each in kept]",
        "globals()['ke' + 'pt'][0].backward()",
        "state = cell(x, *kept)",
        "loss = torch.nn.MSELoss()(kept[0], y)",
    ],
)
def test_any_doubt_is_a_refusal_that_cites_its_line(use):
    assert "train.py:" in why_still_needed(program_of(f"kept.append(loss)\n{use}"), holder("kept"))


def test_source_that_has_changed_since_the_job_started_proves_nothing():
    program = program_of("kept.append(loss)", edited=True)
    assert "cannot be read as the job loaded it" in why_still_needed(program, holder("kept"))


@pytest.mark.parametrize(
    "cell",
    [
        "get_ipython().run_cell_magic('time', '', 'sum(kept).backward()')",
        "globals()['ke' + 'pt'][0].backward()",
    ],
)
def test_a_use_that_another_cell_of_a_notebook_hides_is_a_refusal(cell):
    program, kept = (
        program_of("kept.append(loss)"),
        Holder(path="kept", scope="__main__", type="list"),
    )
    assert why_still_needed(program, kept) is None
    program.add("/tmp/ipykernel_7/2.py", cell)
    assert why_still_needed(program, kept)

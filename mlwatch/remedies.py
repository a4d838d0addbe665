"""The remedies, as the user is told of them. Each has a module in `probes/remedies`."""

from __future__ import annotations

from typing import Literal

import msgspec

from mlwatch.recording.records import Site

# `lossless`: by construction. `checked`: against the job's own path or its source.
Safety = Literal["lossless", "checked", "unchecked"]
Framework = Literal["torch", "tensorflow"]


class Remedy(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    title: str
    change: str
    risk: str
    edit: str  # the change to the source that makes it permanent, in words
    options: tuple[str, ...] = ()  # the fields of Options that it reads
    safety: Safety = "unchecked"
    rests_on: str = ""  # why the job's results stay as they would have been

    @property
    def assurance(self) -> str:
        return f"{self.safety.capitalize()}. {self.rests_on}"


class Variant(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The fields of a Remedy that read differently in some jobs."""

    change: str | None = None
    risk: str | None = None
    edit: str | None = None
    safety: Safety | None = None
    rests_on: str | None = None


class Options(msgspec.Struct, frozen=True, kw_only=True):
    target: str | None = None
    budget: int | None = None
    once: bool = False
    force: bool = False


class Preview(msgspec.Struct, frozen=True, kw_only=True):
    """What applying would do to this job. `refusal` says why it would be refused."""

    remedy: Remedy
    target: str | None = None
    site: Site | None = None  # where the edit belongs
    source: str | None = None
    refusal: str | None = None


# Worded for a job of either framework, or of both.
REMEDIES = {
    remedy.name: remedy
    for remedy in (
        Remedy(
            name="clear-session",
            title="Clear session",
            change="Between one Keras model and the next, frees the finished models and their "
            "traced functions, and gives their memory back to the system.",
            safety="lossless",
            rests_on="It resets nothing, so seeds, random kernels, layer names and the dtype "
            "policy carry on as they were.",
            risk="Each clearing pauses the job for one garbage collection. Models that the job "
            "still refers to are not freed.",
            edit="Call keras.backend.clear_session() before building each model.",
            options=("once",),
        ),
        Remedy(
            name="chunk",
            title="Chunked recomputation",
            change="Computes large Jacobians and batched products in pieces, and recomputes "
            "large activations during the backward pass.",
            safety="checked",
            rests_on="It checks its work as it runs. Recomputation replays the recorded "
            "operators, and never runs the job's Python again.",
            risk="Steps can take longer. Jacobians and products are summed in another order, so "
            "they agree to rounding rather than bit for bit.",
            edit="Have the line that makes the peak work on a part of the batch at a time.",
            options=("target", "budget"),
        ),
        Remedy(
            name="reuse-ops",
            title="Reuse ops",
            change="When the job builds a stateless op that its graph already has, hands back "
            "the existing one.",
            safety="lossless",
            rests_on="Only a stateless op with identical inputs and attributes is reused, and "
            "only once the job has let go of it.",
            risk="Reused ops keep their first names. Stateful ops and placeholders are never "
            "merged, so a loop that builds those still grows.",
            edit="Build the ops once, above the loop, and only run them inside it.",
        ),
        Remedy(
            name="release-tapes",
            title="Release tapes",
            change="After each step, frees the memory behind the autograd graphs or tapes in a "
            "holder. Their values stay.",
            safety="checked",
            rests_on="A PyTorch graph is kept, with what it saved moved to disk, so a later "
            "backward is exact. A TensorFlow tape cannot be kept, so it is emptied, and only "
            "after the job's source and live references show no further use.",
            risk="Graphs take disk space, up to the budget. An emptied tape is gone for good, "
            "and raises if it is used.",
            edit="Keep the number that you need, and not the tensor or the tape behind it.",
            options=("target", "budget", "force"),
        ),
        Remedy(
            name="compile-step",
            title="Compile step",
            change="Runs the job's eager TensorFlow step under tf.function.",
            safety="checked",
            rests_on="As it runs, it is compared with the eager step, and with the Python state "
            "that the step can reach.",
            risk="The first steps of each input shape are slower, while they are traced and "
            "checked. Results agree to rounding.",
            edit="Put @tf.function above the step's def.",
            options=("target",),
        ),
        Remedy(
            name="trim",
            title="Trim allocators",
            change="Gives memory that the job has freed, and that its allocators keep, back to "
            "the system.",
            safety="lossless",
            rests_on="It touches only memory that the job has already freed.",
            risk="Memory that is needed again must be fetched again, which slows some steps.",
            edit='Call ctypes.CDLL("libc.so.6").malloc_trim(0) now and then.',
            options=("once",),
        ),
    )
}

BY_FRAMEWORK: dict[tuple[str, Framework], Variant] = {
    ("chunk", "torch"): Variant(
        change="Computes products with an expanded operand without expanding it, and recomputes "
        "large activations during the backward pass.",
        risk="Steps can take longer. Products are summed in another order, so they agree to "
        "rounding rather than bit for bit.",
        edit="Run the largest blocks under torch.utils.checkpoint, and multiply by a tensor "
        "itself rather than by an expanded view of it.",
    ),
    ("chunk", "tensorflow"): Variant(
        change="Computes large eager Jacobians a few columns at a time.",
        safety="lossless",
        rests_on="Each piece is a gradient from the job's own tape, and none of its Python runs "
        "again.",
        risk="Steps can take longer. Jacobians agree to rounding rather than bit for bit.",
        edit="Make the tape persistent, and pass parallel_iterations to its Jacobian.",
    ),
    ("release-tapes", "torch"): Variant(
        change="After each step, moves the tensors that a holder's autograd graphs have saved "
        "to a private file on disk.",
        safety="lossless",
        rests_on="Each graph is kept, so a later backward is exact. Only one that backward has "
        "already used up is dropped.",
        risk="It takes disk space, up to the budget: by default half of what is free. A full "
        "disk stops the remedy, never the job.",
        edit="Keep .item() for a number or .detach() for a tensor, and not the graph behind it.",
    ),
    ("release-tapes", "tensorflow"): Variant(
        change="After each step, empties the gradient tapes in a holder. Their results stay.",
        rests_on="A tape cannot be kept on disk, so this remedy alone is not lossless. It "
        "empties one only after the job's source and live references show no further use.",
        risk="A tape is emptied for good, and undo cannot restore it. An emptied tape raises if "
        "it is used, rather than give a wrong gradient.",
        edit="Keep the gradients or values that you need, and not the tape.",
    ),
    ("trim", "torch"): Variant(
        change="Gives memory that the job has freed back to the system: malloc_trim on the host, "
        "and PyTorch's CUDA cache.",
        edit='Call ctypes.CDLL("libc.so.6").malloc_trim(0) now and then, and on a GPU '
        "torch.cuda.empty_cache().",
    ),
}

FORCED = {
    "release-tapes": Variant(
        change="After each step, drops the autograd graphs or tapes in a holder. Their values "
        "stay.",
        safety="unchecked",
        rests_on="It rests on your word that no gradient is ever taken through them.",
        risk="They are gone for good, and undo cannot restore them. A later gradient may raise, "
        "or silently be wrong.",
    ),
}

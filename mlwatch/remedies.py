"""The remedies, as the user is told of them. Each has a module in `probes/remedies`."""

from __future__ import annotations

import msgspec

from mlwatch.recording.records import Site


class Remedy(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    title: str
    change: str
    risk: str
    edit: str  # the change to the source that makes it permanent
    options: tuple[str, ...] = ()  # the fields of Options that it reads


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


REMEDIES = {
    remedy.name: remedy
    for remedy in (
        Remedy(
            name="clear-session",
            title="Clear session",
            change="Between one Keras model and the next, clears Keras's session and the traced "
            "functions that TensorFlow keeps, and collects garbage. The dtype policy, "
            "distribution, seeds and layer names carry over.",
            risk="Each clearing pauses the job for one garbage collection. Models that the job "
            "still refers to are not freed.",
            edit="keras.backend.clear_session()  # before building each model",
            options=("once",),
        ),
        Remedy(
            name="chunk",
            title="Chunked recomputation",
            change="Computes large Jacobians and batched products in pieces, and recomputes the "
            "activations of large modules during the backward pass.",
            risk="Steps can take longer. Sums are taken in another order, so results agree to "
            "rounding rather than bit for bit.",
            edit="tape.batch_jacobian(y, x, parallel_iterations=8)  # on a persistent tape\n"
            "torch.matmul(weight, batch)  # in place of bmm(weight.expand(...), batch)\n"
            "torch.utils.checkpoint.checkpoint(block, x, use_reentrant=False)",
            options=("target", "budget"),
        ),
        Remedy(
            name="reuse-ops",
            title="Reuse ops",
            change="When the job builds a stateless op that its graph already has, hands back "
            "the existing one.",
            risk="Reused ops keep their first names. Stateful ops and placeholders are never "
            "merged, so a loop that builds those still grows.",
            edit="result = ...  # build the ops once, above the loop, and only run them inside it",
        ),
        Remedy(
            name="release-tapes",
            title="Release tapes",
            change="After each step, frees the tapes and autograd graphs in a holder, and keeps "
            "their values.",
            risk="What is freed cannot be restored, not even by undo. It is refused unless the "
            "job's code shows that the holder never reaches backward or gradient.",
            edit="total += loss.item()  # keep the number, not the tensor or the tape",
            options=("target", "force"),
        ),
        Remedy(
            name="compile-step",
            title="Compile step",
            change="Runs the job's eager TensorFlow step under tf.function.",
            risk="The first step of each input shape is slower, while it is traced. Results agree "
            "to rounding. A step with Python side effects or random draws is refused.",
            edit="@tf.function  # above the step's def",
            options=("target",),
        ),
        Remedy(
            name="trim",
            title="Trim allocators",
            change="Gives memory that the job has freed back to the system: malloc_trim on the "
            "host, and PyTorch's CUDA cache.",
            risk="Memory that is needed again must be fetched again, which slows some steps.",
            edit='ctypes.CDLL("libc.so.6").malloc_trim(0)  # and torch.cuda.empty_cache()',
            options=("once",),
        ),
    )
}

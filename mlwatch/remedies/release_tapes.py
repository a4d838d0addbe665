"""Free what kept autograd graphs and gradient tapes hold."""

from mlwatch.remedies import graph_holders
from mlwatch.remedies.spec import Remedy, Spec, Variant

SPEC = Spec(
    words=Remedy(
        name="release-tapes",
        title="Release graphs",
        change="After each step, frees the memory behind the autograd graphs or gradient tapes "
        "that a variable holds. The tensors keep their values.",
        safety="checked",
        rests_on="A PyTorch graph is kept, and its saved tensors move to disk, so a later "
        "backward() is exact. A TensorFlow GradientTape cannot be kept, so it is emptied, but "
        "only if the job's source code and live references show that it is not used again.",
        risk="Graphs take disk space, up to the budget. An emptied GradientTape is gone for good, "
        "and raises an error if it is used.",
        edit="Keep the number that you need, and not the tensor or the GradientTape behind it.",
        options=("target", "budget", "force"),
    ),
    treats=("kept-graphs",),
    last_resort=3,
    by_framework={
        "torch": Variant(
            change="After each step, finds the autograd graphs that a variable keeps alive, and "
            "moves their saved tensors to a private file on disk.",
            safety="lossless",
            rests_on="Each graph is kept, so a later backward() is exact. A graph is dropped only "
            "if backward() has already used it up.",
            risk="It takes disk space, up to the budget: by default half of what is free. A full "
            "disk stops the remedy, never the job.",
            edit="Keep .item() for a number or .detach() for a tensor, and not the graph "
            "behind it.",
        ),
        "tensorflow": Variant(
            change="After each step, empties the gradient tapes that a variable holds. Their "
            "results keep their values.",
            rests_on="A tape cannot be kept on disk, so this is the only remedy that is not "
            "lossless. It empties a tape only if the job's source code and live references show "
            "that it is not used again.",
            risk="A tape is emptied for good, and undo cannot restore it. Using an emptied tape "
            "raises an error, and never gives a wrong gradient.",
            edit="Keep the gradients or values that you need, and not the tape.",
        ),
    },
    forced=Variant(
        change="After each step, drops the autograd graphs or gradient tapes that a variable "
        "holds. The tensors keep their values.",
        safety="unchecked",
        rests_on="mlwatch checks nothing. You must be sure that no gradient is ever taken through "
        "them.",
        risk="They are gone for good, and undo cannot restore them. A later gradient may raise an "
        "error, or silently be wrong.",
    ),
    option_help={
        "budget": "disk space",
        "force": "drop autograd graphs and gradient tapes permanently, without checking that they "
        "are unused",
    },
    planner=graph_holders,
)

"""Free what kept autograd graphs and gradient tapes hold."""

from mlwatch.remedies import graph_holders
from mlwatch.remedies.spec import Remedy, Spec, Variant

SPEC = Spec(
    words=Remedy(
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
    treats=("kept-graphs",),
    last_resort=3,
    by_framework={
        "torch": Variant(
            change="After each step, moves the tensors that a holder's autograd graphs have saved "
            "to a private file on disk.",
            safety="lossless",
            rests_on="Each graph is kept, so a later backward is exact. Only one that backward has "
            "already used up is dropped.",
            risk="It takes disk space, up to the budget: by default half of what is free. A full "
            "disk stops the remedy, never the job.",
            edit="Keep .item() for a number or .detach() for a tensor, and not the graph "
            "behind it.",
        ),
        "tensorflow": Variant(
            change="After each step, empties the gradient tapes in a holder. Their results stay.",
            rests_on="A tape cannot be kept on disk, so this remedy alone is not lossless. It "
            "empties one only after the job's source and live references show no further use.",
            risk="A tape is emptied for good, and undo cannot restore it. An emptied tape raises "
            "if it is used, rather than give a wrong gradient.",
            edit="Keep the gradients or values that you need, and not the tape.",
        ),
    },
    forced=Variant(
        change="After each step, drops the autograd graphs or tapes in a holder. Their values "
        "stay.",
        safety="unchecked",
        rests_on="It rests on your word that no gradient is ever taken through them.",
        risk="They are gone for good, and undo cannot restore them. A later gradient may raise, "
        "or silently be wrong.",
    ),
    option_help={"budget": "disk", "force": "drop graphs and tapes for good, unchecked"},
    planner=graph_holders,
)

"""Stop a TensorFlow graph from growing."""

from mlwatch.remedies.spec import Remedy, Spec

SPEC = Spec(
    words=Remedy(
        name="reuse-ops",
        title="Reuse ops",
        change="When the job builds a stateless op that its graph already has, hands back "
        "the existing one.",
        safety="lossless",
        rests_on="Only a stateless op with identical inputs and attributes is reused, and only "
        "once the job no longer refers to it.",
        risk="Reused ops keep their first names. Stateful ops and placeholders are never "
        "merged, so a loop that builds those still grows.",
        edit="Build the ops once, above the loop, and only run them inside it.",
    ),
    treats=("graph-growth",),
    activity="ops",
)

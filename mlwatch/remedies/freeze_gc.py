"""Keep long-lived objects out of Python's collections."""

from mlwatch.remedies.spec import Remedy, Spec

SPEC = Spec(
    words=Remedy(
        name="freeze-gc",
        title="Freeze the collector's heap",
        change="Collects once, and then leaves every object that exists now out of Python's "
        "later collections. It is taken back unless steps get a tenth faster.",
        safety="lossless",
        rests_on="Objects are still freed when their last reference goes.",
        risk="A frozen object that is later dropped within a reference cycle stays in memory, and "
        "its finalizer waits, until this is undone.",
        edit="Call gc.freeze() once the data has been loaded.",
    ),
    treats=("gc-pauses",),
)

"""Make Python go through long-lived objects less often."""

from mlwatch.remedies.spec import Remedy, Spec

SPEC = Spec(
    words=Remedy(
        name="freeze-gc",
        title="Hold back full garbage collections",
        change="Makes the full collections that Python starts by itself wait 5 to 60 s, unless "
        "memory or open files grow. It is taken back unless steps get a tenth faster.",
        safety="lossless",
        rests_on="No object is hidden from the collector, so gc.collect() and the collection at "
        "exit free what they would have freed.",
        risk="A long-lived object that is dropped within a reference cycle is freed, and its "
        "finalizer runs, up to 60 s later, unless the job calls gc.collect().",
        edit="Call gc.freeze() once the data has been loaded, and before you build anything that "
        "must be freed later, such as a model or a trainer.",
    ),
    treats=("gc-pauses",),
)

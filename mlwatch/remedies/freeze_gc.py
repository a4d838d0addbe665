"""Make Python go through long-lived objects less often."""

from mlwatch.remedies.spec import Remedy, Spec

SPEC = Spec(
    words=Remedy(
        name="freeze-gc",
        title="Delay garbage collection",
        change="Delays Python's automatic full garbage collections by 5 to 60 s, unless memory or "
        "the number of open files grows. mlwatch undoes this unless steps get 10% faster.",
        safety="lossless",
        rests_on="No object is hidden from the collector, so gc.collect() and the collection at "
        "exit free what they would have freed.",
        risk="A long-lived object in a reference cycle may be freed up to 60 s late, and its "
        "finalizer runs that much later too, unless the job calls gc.collect().",
        edit="Call gc.freeze() once the data has been loaded, and before you build anything that "
        "must be freed later, such as a model or a trainer.",
    ),
    treats=("gc-pauses",),
)

"""Compile an eager TensorFlow step."""

from mlwatch.remedies.spec import Remedy, Spec

SPEC = Spec(
    words=Remedy(
        name="compile-step",
        title="Compile step",
        change="Runs the job's eager TensorFlow step under tf.function.",
        safety="checked",
        rests_on="mlwatch compares the compiled step with the eager one as the job runs, and "
        "watches the Python state that the step can reach for changes.",
        risk="The first steps of each input shape are slower, while they are traced and "
        "checked. Results agree to rounding.",
        edit="Put @tf.function above the step's def.",
        options=("target",),
    ),
    treats=("eager-step",),
)

"""Give PyTorch as many threads as the job has cores."""

import math

from mlwatch.recording import Recording
from mlwatch.recording.records import Cores
from mlwatch.remedies.spec import Remedy, Spec


def _cores(process: Recording) -> dict[str, int]:
    cores = process.latest(Cores)
    return {"cores": max(math.floor(cores.usable), 1)} if cores else {}


SPEC = Spec(
    words=Remedy(
        name="fit-threads",
        title="Fit threads to cores",
        change="Sets PyTorch's thread count to the cores that the job may use. It is taken back "
        "unless steps get a tenth faster.",
        safety="checked",
        rests_on="The same ops run on the same data, and their effect on the pace is measured.",
        risk="Sums are split among fewer threads, so results agree to rounding, not bit for bit.",
        edit="Call torch.set_num_threads(len(os.sched_getaffinity(0))), or less under a quota.",
    ),
    treats=("too-many-torch-threads",),
    facts=_cores,
)

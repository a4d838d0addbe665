"""Move the cold arrays and tensors of a growing holder to disk."""

from mlwatch.remedies import array_holders
from mlwatch.remedies.spec import Remedy, Spec

SPEC = Spec(
    words=Remedy(
        name="spill",
        title="Spill to disk",
        change="Between steps, moves the older tensors and arrays in a growing container to "
        "private files on disk. The job reads and changes them as before.",
        safety="lossless",
        rests_on="Each array keeps its address and its contents, and the system reads it back "
        "from disk when the job uses it.",
        risk="It takes disk space, up to the budget: by default half of what is free. A full disk "
        "stops the remedy, never the job. Data on disk is slower to read, also after an undo.",
        edit="Keep only what is read again, or write it to a memory-mapped file.",
        options=("target", "budget", "folder"),
    ),
    treats=("kept-arrays",),
    last_resort=2,
    option_help={
        "budget": "disk space",
        "folder": "the folder for the files, on a local disk of the job's machine",
    },
    planner=array_holders,
)

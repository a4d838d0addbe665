"""Give freed memory back to the system."""

from mlwatch.remedies.spec import Remedy, Spec, Variant

SPEC = Spec(
    words=Remedy(
        name="trim",
        title="Trim allocators",
        change="Gives memory that the job has freed, and that its allocators keep, back to "
        "the system.",
        safety="lossless",
        rests_on="It touches only memory that the job has already freed.",
        risk="Memory that is needed again must be fetched again, which slows some steps.",
        edit='Call ctypes.CDLL("libc.so.6").malloc_trim(0) now and then.',
        options=("once",),
    ),
    treats=("unreturned-memory", "fragmentation"),
    last_resort=1,
    by_framework={
        "torch": Variant(
            change="Gives memory that the job has freed back to the system: malloc_trim on the "
            "host, and PyTorch's CUDA cache.",
            edit='Call ctypes.CDLL("libc.so.6").malloc_trim(0) now and then, and on a GPU '
            "torch.cuda.empty_cache().",
        ),
    },
    option_help={"once": "do not repeat"},
    needs_steps=False,
)

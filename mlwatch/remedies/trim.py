"""Give freed memory back to the system."""

from mlwatch.remedies.spec import Remedy, Spec, Variant

SPEC = Spec(
    words=Remedy(
        name="trim",
        title="Trim allocators",
        change="Returns memory to the system that the job has freed but its allocators still keep.",
        safety="lossless",
        rests_on="It touches only memory that the job has already freed.",
        risk="If the job needs that memory later, it must be allocated again, which slows some "
        "steps.",
        edit='Call ctypes.CDLL("libc.so.6").malloc_trim(0) now and then.',
        options=("once",),
    ),
    treats=("unreturned-memory", "fragmentation"),
    last_resort=1,
    by_framework={
        "torch": Variant(
            change="Returns memory that the job has freed to the system. It calls malloc_trim on "
            "the host, and empties PyTorch's CUDA cache.",
            edit='Call ctypes.CDLL("libc.so.6").malloc_trim(0) now and then, and on a GPU '
            "torch.cuda.empty_cache().",
        ),
    },
    option_help={"once": "run once, and do not repeat"},
    needs_steps=False,
)

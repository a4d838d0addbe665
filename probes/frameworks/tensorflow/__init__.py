from __future__ import annotations

from ...core.atomic import Query, ask
from ...core.frames import imported
from ...core.framework import Framework
from . import internals


class TensorFlow(Framework):
    package, title = "tensorflow", "TensorFlow"

    observers = (
        *("clocks.TensorFlowSteps", "graphs.Graphs", "tapes.Tapes", "tracing.Tracing"),
        *("jacobians.Jacobians", "memory.TensorFlowMemory"),
    )
    remedies = {
        "reuse-ops": "remedies.reuse_ops.ReuseOps",
        "compile-step": "remedies.compile_step.CompileStep",
    }
    adapters = {
        "chunk": "remedies.chunk_jacobians.Jacobians",
        "release-tapes": "remedies.release_tapes.TapeReleaser",
    }

    phases = {
        "input": {"/tensorflow/python/data/": ()},
        "backward": {"/python/eager/backprop.py": ("gradient", "jacobian", "batch_jacobian")},
    }
    model_runners = "/polymorphic_function/", "/client/session.py"
    op_dispatchers, input_threads = ("/tensorflow/",), ("/ops/script_ops.py",)

    sizer = "tensor_sizes.TensorFlowSizer"
    opaque_classes = (
        *("tensorflow.Operation", "tensorflow.SymbolicTensor", "tensorflow.PolymorphicFunction"),
        *("tensorflow.GenericFunction", "tensorflow.ConcreteFunction", "tensorflow.DType"),
        *("tensorflow.TensorShape", "tensorflow.TypeSpec"),
    )

    host_pool_title = "TensorFlow's oneDNN allocator"
    # AutoGraph calls whatever carries this mark as it is, without converting it.
    stand_in_marks = {"autograph_info__": None}

    def runtime_facts(self) -> dict[str, bool]:
        port = imported("tensorflow.python.util._pywrap_util_port")
        return {"onednn": bool(port and port.IsMklEnabled())}

    def shape_queries(self, value: Query) -> dict[int, Query]:
        eager = imported(internals.OPS).EagerTensor
        return {id(eager): ask(eager._shape_tuple, value)}

    def host_pool(self) -> tuple[int, int] | None:
        return internals.host_pool()

"""A network's passes in ONNX Runtime, which takes under half of eager torch's time at these sizes."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial

import numpy as np
import onnxruntime

from amortix_model.arrays.passes import HostGraphs, Parameters, Pass
from amortix_model.arrays.tracing import trace
from amortix_model.encoding.layout import Tokens


class LocalGraphs(HostGraphs):
    """Each pass is traced when it is first needed. Several threads may run passes at once."""

    def __init__(self, passes: Mapping[str, Pass], weights: Parameters) -> None:
        self.passes = passes
        self.weights = weights
        self._sessions: dict[str, onnxruntime.InferenceSession] = {}
        self._building = threading.Lock()

    def run(self, name: str, inputs: Mapping[str, Tokens]) -> list[Tokens]:
        outputs: list[Tokens] = self.session(name).run(None, inputs)
        return outputs

    def bound(self, name: str, inputs: Mapping[str, Tokens], outputs: Sequence[Tokens]) -> Callable[[], None]:
        """Nothing is copied, so a pass that puts a few values into a large array pays for those alone."""
        session = self.session(name)
        binding = session.io_binding()
        given = inputs, dict(zip(self.passes[name].outputs, outputs, strict=True))
        for bind, arrays in zip((binding.bind_input, binding.bind_output), given, strict=True):
            for key, array in arrays.items():
                assert array.flags.c_contiguous
                bind(key, "cpu", 0, array.dtype.type, array.shape, array.ctypes.data)
        binding.arrays = [*inputs.values(), *outputs]  # It knows only their addresses, and must keep them alive.
        return partial(session.run_with_iobinding, binding)

    def session(self, name: str) -> onnxruntime.InferenceSession:
        if name not in self._sessions:
            with self._building:
                if name not in self._sessions:
                    self._sessions[name] = open_session(trace(self.passes[name], self.weights))
        return self._sessions[name]


def open_session(graph: bytes) -> onnxruntime.InferenceSession:
    _share_one_arena()
    _keep_freed_memory()
    options = onnxruntime.SessionOptions()
    # The passes are too small to split; threads are better spent on HTTP and on other draws.
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    # Memory patterns are kept for each shape of input, and there is no end to the shapes.
    options.enable_mem_pattern = False
    # The allocator's own choice of memory is more often in the processor's cache than a planned one.
    options.enable_mem_reuse = False
    options.add_session_config_entry("session.use_env_allocators", "1")
    session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"], enable_fallback=False)
    session._model_bytes = None  # A second copy of the weights, which it keeps only to fall back on another provider.
    return session


@cache
def _share_one_arena() -> None:
    """Otherwise every graph of every model would hold on to its own largest pass."""
    arena = onnxruntime.OrtAllocatorType.ORT_ARENA_ALLOCATOR
    where = onnxruntime.OrtMemoryInfo("Cpu", arena, 0, onnxruntime.OrtMemType.DEFAULT)
    onnxruntime.create_and_register_allocator(where, onnxruntime.OrtArenaCfg({}))


@cache
def _keep_freed_memory() -> None:
    """Otherwise each draw's buffers would be fresh pages, which take a fifth of its time to fault in.

    Once glibc has freed a block of this size, it serves smaller ones from its heap, and keeps twice as much there.
    """
    np.empty(2**24, np.uint8)

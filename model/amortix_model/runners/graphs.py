"""Functions of fixed-shape tensors, captured once as CUDA graphs and then replayed."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Hashable

import torch
from torch import Tensor

Outputs = tuple[Tensor, ...]

MOST_PROGRAMS = 96


class Program:
    """The caller fills `inputs`, runs it, and copies the outputs before any other program runs."""

    def __init__(self, function: Callable[..., Outputs], inputs: list[Tensor], pool: Pool | None) -> None:
        self.inputs, self._function = inputs, function
        self._pool, self._graph = pool, None if pool is None else torch.cuda.CUDAGraph()
        self._outputs: Outputs | None = None

    def run(self) -> Outputs:
        if self._pool is None or self._graph is None:
            return self._function(*self.inputs)
        if self._outputs is None:
            self._outputs = self._pool.capture(self._graph, self._function, self.inputs)
        self._graph.replay()
        return self._outputs


class Pool:
    """Scratch memory that all of a runner's graphs share, since only one runs at a time."""

    def __init__(self, device: torch.device) -> None:
        self._device, self._handle = device, torch.cuda.graph_pool_handle()
        self._stream = torch.cuda.Stream(device)  # type: ignore[no-untyped-call]

    def capture(self, graph: torch.cuda.CUDAGraph, function: Callable[..., Outputs], inputs: list[Tensor]) -> Outputs:
        torch.cuda.synchronize(self._device)
        with torch.cuda.stream(self._stream):
            # Libraries set themselves up on a first call. It gets copies, as a function may write to its inputs.
            function(*(tensor.clone() for tensor in inputs))
            self._stream.synchronize()
            graph.capture_begin(self._handle, capture_error_mode="thread_local")
            try:
                return function(*inputs)
            finally:
                graph.capture_end()


class Programs:
    """The most recently used, by shape."""

    def __init__(self) -> None:
        self._kept: OrderedDict[Hashable, Program] = OrderedDict()

    def __len__(self) -> int:
        return len(self._kept)

    def get(self, key: Hashable, make: Callable[[], Program]) -> Program:
        if key not in self._kept:
            self._kept[key] = make()
            if len(self._kept) > MOST_PROGRAMS:
                self._kept.popitem(last=False)
        self._kept.move_to_end(key)
        return self._kept[key]

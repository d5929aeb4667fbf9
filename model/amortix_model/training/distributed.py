"""The processes that share one run under `torchrun`. Without it, a group of one."""

from __future__ import annotations

import itertools
import os
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import TypeVar

import msgspec
import numpy as np
import safetensors.numpy
import torch
from torch import Tensor, distributed

from amortix.simulate.parallel import in_order
from amortix_model.training.batches import WEIGHT, AnyBatch, Batches, Chunk

T = TypeVar("T")


@dataclass(frozen=True)
class ProcessGroup:
    """The first process leads: it alone reads and writes the checkpoint, and publishes."""

    rank: int = 0
    size: int = 1
    local_rank: int = 0

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def share(self, content: bytes, sender: int = 0) -> bytes:
        """Everybody gets the sender's bytes. Not broadcast_object_list, which unpickles."""
        if self.size == 1:
            return content
        length = torch.tensor([len(content)])
        distributed.broadcast(length, sender)
        buffer = bytearray(content if self.rank == sender else int(length))
        if buffer:
            distributed.broadcast(torch.frombuffer(buffer, dtype=torch.uint8), sender)
        return bytes(buffer)

    def from_leader(self, value: object, kind: type[T]) -> T:
        """Everybody gets the leader's value, which goes as JSON of this type."""
        return msgspec.json.decode(self.share(msgspec.json.encode(value)), type=kind)

    def mean(self, tensor: Tensor) -> Tensor:
        """In place."""
        if self.size > 1:
            distributed.all_reduce(tensor)
            tensor /= self.size
        return tensor

    def wait(self) -> None:
        self.mean(torch.zeros(1))


ALONE = ProcessGroup()


@contextmanager
def joined() -> Iterator[ProcessGroup]:
    """The group that torchrun's environment describes."""
    if int(os.environ.get("WORLD_SIZE", "1")) == 1 or "MASTER_ADDR" not in os.environ:
        yield ALONE
        return
    backend = "cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo"
    # One process may wait for hours while another simulates.
    distributed.init_process_group(backend, timeout=timedelta(days=1))
    try:
        yield ProcessGroup(distributed.get_rank(), distributed.get_world_size(), int(os.environ.get("LOCAL_RANK", "0")))
    finally:
        distributed.destroy_process_group()


def chunks(batches: Batches, first: int, workers: int, processes: ProcessGroup) -> Generator[Chunk, None, None]:
    """In order, made by the processes in turns. Each has its own seed, so their number changes only the speed."""
    with closing(in_order(batches.chunk, itertools.count(first + processes.rank, processes.size), workers)) as own:
        if processes.size == 1:
            yield from own
        for chunk in own:
            for maker in range(processes.size):
                yield _unpack(processes.share(_pack(chunk) if maker == processes.rank else b"", maker))


def own_rows(batch: AnyBatch, processes: ProcessGroup, multiple: int = 1) -> AnyBatch:
    """This process's rows, a `multiple` in number, weighted so that the group's mean loss is the whole batch's."""
    if processes.size == 1:
        return batch
    count = len(batch[0])
    each = multiple * -(-count // (processes.size * multiple))
    rows = processes.rank * each + np.arange(each)
    own = tuple(part[rows % count] for part in batch)
    own[-1][..., WEIGHT] *= (rows < count)[:, None] * (each * processes.size / count)
    return own


def _pack(chunk: Chunk) -> bytes:
    arrays = {f"{i}.{j}": part for i, batch in enumerate(chunk.batches) for j, part in enumerate(batch)}
    counts = np.array([len(chunk.batches), len(chunk.batches[0]), chunk.dropped])
    return safetensors.numpy.save(
        {key: np.ascontiguousarray(part) for key, part in arrays.items()} | {"counts": counts}
    )


def _unpack(content: bytes) -> Chunk:
    arrays = safetensors.numpy.load(content)
    steps, parts, dropped = arrays["counts"].tolist()
    return Chunk([tuple(arrays[f"{i}.{j}"] for j in range(parts)) for i in range(steps)], dropped)

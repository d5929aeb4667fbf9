"""The torch runner, made for CUDA: memories stay on the device, and passes replay as graphs."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from amortix_model.layout import Floats, Tokens
from amortix_model.network.precision import tf32_on_cuda
from amortix_model.network.transformer import Transformer
from amortix_model.runners import device_sampling
from amortix_model.runners.base import DrawPlan, Memory, Steps, source_counts, stack_tokens
from amortix_model.runners.buckets import bucket, pad
from amortix_model.runners.graphs import Outputs, Pool, Program, Programs

# Passes with more pairs of tokens than this keep the device busy anyway, and run eagerly.
LARGEST_GRAPH = 2**21
# A group of draws holds at most this many tokens in its buffers.
GROUP_TOKENS = 2**15
STEPS_BETWEEN_YIELDS = 32


class DeviceRunner:
    """On the CPU it does the same bucketing and padding, without graphs."""

    takes_threads = False

    def __init__(self, network: Transformer, device: torch.device, graphs: bool = True) -> None:
        self.network = network.to(device).requires_grad_(False)
        self.components, self.device, self._device = network.components, str(device), device
        self._cuda, self._graphs = device.type == "cuda", graphs
        if self._cuda:
            for block in network.layers:
                block.precision = tf32_on_cuda
        config = network.config
        self._state_shape = (config.layers, 2, config.heads, config.width // config.heads)
        self._forget_programs()

    def encode(self, sources: Tokens, queries: Tokens) -> tuple[Tokens, list[Memory]]:
        with self._on_device():
            distributions, states = self._forward(sources, queries)
            memories = []
            for row, count in enumerate(source_counts(sources)):
                tokens, state = sources[row, :count].copy(), states[row, :count].clone()
                memories.append(Memory(tokens, state, tokens.nbytes + state.nbytes))
            return _download(distributions, queries), memories

    def score(self, sources: Tokens, queries: Tokens) -> Tokens:
        with self._on_device():
            return _download(self._forward(sources, queries)[0], queries)

    def decode(self, memories: Sequence[Memory], buffer: Tokens, queries: Tokens) -> Tokens:
        with self._on_device():
            rows, past = bucket(len(memories), factor=4), stack_tokens([memory.tokens for memory in memories])
            arrays = [
                pad(past, rows, bucket(past.shape[1], 32)),
                pad(buffer, rows, bucket(buffer.shape[1], 8, 4)),
                pad(queries, rows, bucket(queries.shape[1], 8, 4)),
            ]
            program = self._load(self._decode_pass, arrays, [(*arrays[0].shape[:2], *self._state_shape)])
            slots = [program.inputs[3][row, : len(memory.tokens)] for row, memory in enumerate(memories)]
            torch._foreach_copy_(slots, [memory.state for memory in memories])
            return _download(program.run()[0], queries)

    def draw(self, memory: Memory, plan: DrawPlan, noise: Floats) -> Steps[Floats]:
        count, values = noise.shape[:2]
        drawn, start = np.empty((count, values)), 0
        group = min(bucket(count, 64, 4), max(64, GROUP_TOKENS // bucket(values, 4)))
        while start < count:
            try:
                drawn[start : start + group] = yield from self._draw_group(
                    memory, plan, noise[start : start + group], group
                )
                start += group
            except MemoryError:
                if group == 1:
                    raise
                group //= 2
        return drawn

    def _draw_group(self, memory: Memory, plan: DrawPlan, noise: Floats, rows: int) -> Steps[Floats]:
        count, values = noise.shape[:2]
        sources, length = bucket(len(memory.tokens), 32), bucket(values, 4)
        arrays = device_sampling.inputs(pad(memory.tokens[None], 1, sources)[0], plan, noise, rows, length)
        layers, _, heads, size = self._state_shape
        resident = [(sources, *self._state_shape), (layers, 2, heads, rows, length, size)]
        with self._on_device():
            program = self._load(self._draw_step, arrays, resident)
            program.inputs[-2][: len(memory.tokens)].copy_(memory.state)
        for done in range(0, values, STEPS_BETWEEN_YIELDS):
            with self._on_device():
                for _ in range(min(STEPS_BETWEEN_YIELDS, values - done)):
                    program.run()
                # Another draw may use this program while this one waits its turn.
                paused = [tensor.clone() for tensor in program.inputs] if done + STEPS_BETWEEN_YIELDS < values else []
            if paused:
                yield
                torch._foreach_copy_(program.inputs, paused)
        drawn = program.inputs[device_sampling.DRAWN][:count, :values].cpu().numpy().astype(np.float64)
        yield
        return drawn

    def _forward(self, sources: Tokens, queries: Tokens) -> Outputs:
        rows = bucket(len(sources), factor=4)
        arrays = [pad(sources, rows, bucket(sources.shape[1], 32)), pad(queries, rows, bucket(queries.shape[1], 8, 4))]
        return self._load(self._encode_pass, arrays, []).run()

    def _encode_pass(self, sources: Tensor, queries: Tensor) -> Outputs:
        distributions, states = self.network(sources, queries)
        return distributions, torch.stack(states, 2)

    def _decode_pass(self, past: Tensor, buffer: Tensor, queries: Tensor, states: Tensor) -> Outputs:
        return (self.network(buffer, queries, (past, states))[0],)

    def _draw_step(self, *inputs: Tensor) -> Outputs:
        device_sampling.step(self.network, *inputs)
        return ()

    def _load(
        self, function: Callable[..., Outputs], arrays: Sequence[np.ndarray], resident: Sequence[tuple[int, ...]]
    ) -> Program:
        """The program for these shapes, with `arrays` uploaded and zeros in the `resident` inputs after them."""
        hosts = [torch.from_numpy(array) for array in arrays]
        shapes = (*(array.shape for array in arrays), *resident)

        def make(pool: Pool | None) -> Program:
            inputs = [torch.empty_like(host, device=self._device) for host in hosts]
            return Program(function, inputs + [torch.empty(shape, device=self._device) for shape in resident], pool)

        rows = [shape for shape in shapes if len(shape) == 3 and shape[2] == self.network.layout.token_size]
        if rows and rows[0][0] * sum(shape[1] for shape in rows) * rows[0][1] > LARGEST_GRAPH:
            program = make(None)
        else:
            program = self._programs.get((function.__name__, shapes), lambda: make(self._pool))
        for target, host in zip(program.inputs, hosts, strict=False):
            target.copy_(host.pin_memory() if self._cuda and host.numel() else host, non_blocking=True)
        for target in program.inputs[len(hosts) :]:
            target.zero_()
        return program

    @contextmanager
    def _on_device(self) -> Iterator[None]:
        try:
            yield
        except torch.OutOfMemoryError as error:
            self._forget_programs()
            raise MemoryError("the device is out of memory") from error

    def _forget_programs(self) -> None:
        self._programs = Programs()
        self._pool = Pool(self._device) if self._cuda and self._graphs else None


def _download(distributions: Tensor, queries: Tokens) -> Tokens:
    return distributions.to("cpu", copy=True).numpy()[: queries.shape[0], : queries.shape[1]]

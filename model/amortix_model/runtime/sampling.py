"""Joint draws, one value at a time on the host, for any runner that can take a step."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from amortix.spec.arrays import NO_VALUE
from amortix_model.encoding.layout import Floats, Ints, Tokens
from amortix_model.runtime.base import DrawPlan, Memory, Runner, Stepper, Steps
from amortix_model.runtime.threads import THREADS, side_by_side

# So many draws go through a link together on a CPU, whose cache they then fit. A GPU takes many more in the same time.
LINK_GROUP = 1024
DEVICE_LINK_GROUP = 16384
# And at most so many through attention.
BUFFER_GROUP = 256


def link_group(runner: Runner) -> int:
    return LINK_GROUP if runner.device == "cpu" else DEVICE_LINK_GROUP


def draw_in_groups(
    runner: Runner, memory: Memory, plan: DrawPlan, noise: Floats, smallest: int = 1000
) -> Steps[Floats]:
    """On a CPU, groups of draws advance side by side. A group under the `smallest` is not worth another thread."""
    count = len(noise)
    threads = min(THREADS, max(1, count // smallest)) if runner.device == "cpu" else 1
    groups = threads * -(-count // (runner.group_size(memory, plan) * threads))
    group = -(-count // groups)
    leader = [runner.stepper(memory, plan)]  # In a list, so that its buffers go when its group is done.
    first = leader[0].ask(plan.queries[0]) if plan.first is None else plan.first
    drawn = np.empty(noise.shape[:2], order="F")  # NumPy is slow along a short last axis.

    def walk(at: int) -> Iterator[int]:
        stepper = runner.stepper(memory, plan) if at else leader.pop()
        yield from _walk(stepper, first, plan, noise[at : at + group], drawn[at : at + group])

    yield from side_by_side([walk(at) for at in range(0, count, group)], threads, not runner.takes_threads)
    return drawn


class DecodingStepper:
    """For any runner: it reads the whole buffer again at each step."""

    def __init__(self, runner: Runner, memory: Memory, plan: DrawPlan) -> None:
        self._runner = runner
        self._memory = memory
        self._buffers = plan.buffer[None, :0]

    def branch(self, parents: Ints) -> None:
        self._buffers = self._buffers[parents]

    def step(self, buffered: Tokens, query: Tokens) -> Tokens:
        self._buffers = np.concatenate([self._buffers, buffered[:, None]], 1)
        return self.ask(query)

    def ask(self, query: Tokens) -> Tokens:
        rows = len(self._buffers)
        return self._runner.decode([self._memory] * rows, self._buffers, np.tile(query, (rows, 1, 1)))[:, 0]


def _walk(stepper: Stepper, first: Tokens, plan: DrawPlan, noise: Floats, drawn: Floats) -> Iterator[int]:
    """Yields how many values are left."""
    # Draws that agree so far, as they often do after a category, share one buffer.
    count = len(noise)
    distributions = first
    buffer_of = np.zeros(count, np.int64)
    for j in range(len(plan.queries)):
        if j:
            values = drawn[:, j - 1]
            if len(distributions) < count:
                discrete = plan.labels[j - 1] or plan.is_count[j - 1]
                if discrete:
                    _, leaders, groups = np.unique(buffer_of + 1j * values, return_index=True, return_inverse=True)
                if not discrete or len(leaders) == count:
                    leaders = groups = np.arange(count)
                stepper.branch(buffer_of[leaders])
                buffer_of = groups
                values = values[leaders]
            distributions = stepper.step(plan.buffered(j - 1, values), plan.queries[j])
        own = distributions if len(distributions) in (1, count) else distributions[buffer_of]
        drawn[:, j] = noise[:, j, 0] if j < plan.given else _draw(own, plan, j, noise[:, j])
        yield len(plan.queries) - 1 - j


def _draw(distributions: Tokens, plan: DrawPlan, j: int, noise: Floats) -> Floats:
    heads = plan.heads
    head = (
        heads.categories(distributions)
        if plan.labels[j]
        else heads.numbers(distributions, 1.0 if plan.bounded[j] else None)
    )
    pick, level = noise.T
    if j in plan.may_lack:
        # The same number first says whether there is a value, and then picks its component.
        pick = pick / np.exp(heads.categories(distributions).log_weight[:, 0]).clip(min=1e-30)
    z = head.draw(pick, level)
    z = plan.transform[j].rounded(z) if plan.is_count[j] else z
    return np.asarray(np.where(pick > 1, NO_VALUE, z) if j in plan.may_lack else z)

"""A progress bar for training."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import NoReturn

from tqdm.auto import tqdm

from amortix_model.training.loop import Progress


@contextmanager
def progress_bar() -> Iterator[Callable[[Progress], None]]:
    """The bar appears with the first report, when the number of steps is known."""
    bars: list[tqdm[NoReturn]] = []
    with ExitStack() as stack:

        def report(progress: Progress) -> None:
            if not bars:
                bar = tqdm(
                    total=progress.total_steps, initial=progress.step, desc="Training", unit="step", mininterval=1
                )
                bars.append(stack.enter_context(bar))
            bars[0].set_postfix(loss=f"{progress.loss:.3f}", refresh=False)
            bars[0].update(progress.step - bars[0].n)
            if progress.step == progress.total_steps:
                bars[0].set_description("Trained; evaluating")

        yield report

"""Each layer's spectrum along a run."""

from __future__ import annotations

import csv
import io
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import safetensors.numpy
from torch import nn

from amortix.storage.checksums import seal_tensors, verify_tensors
from amortix.storage.files import write_atomically
from amortix_model.evaluation.spectra import TITLES, Spectrum, matrices_of, spectrum_of
from amortix_model.training.callbacks import Callback
from amortix_model.training.checkpoint import TrainState

INTERVALS = 20
STEPS = "(steps)"

# A run's layers, each with its spectrum by the number of steps taken.
History = dict[str, dict[int, Spectrum]]


class SpectrumLog(Callback):
    """A file with the singular values of the live weights: at the start, at even intervals, and at the end."""

    def __init__(self, path: Path, network: nn.Module, record: TrainState) -> None:
        """What was written after the checkpoint of a resumed run is dropped, as those steps are taken again."""
        self._path = path
        self._network = network
        self._record = record
        self._arrays = {STEPS: np.zeros(0, np.int64)}
        if record.step:
            stored = _read(path)
            self._arrays = {name: array[stored[STEPS] <= record.step] for name, array in stored.items()}
        else:
            self._add(0)

    def after_step(self, step: int) -> None:
        if step + 1 - self._arrays[STEPS][-1] >= self._record.total_steps / INTERVALS:
            self._add(step + 1)

    def after_round(self, record: TrainState, loss: float) -> None:
        if record.step == record.total_steps and record.step not in self._arrays[STEPS]:
            self._add(record.step)

    def _add(self, steps: int) -> None:
        matrices = matrices_of({name: tensor.cpu().numpy() for name, tensor in self._network.state_dict().items()})
        if not all(np.isfinite(matrix).all() for matrix in matrices.values()):
            return
        added = {name: np.linalg.svdvals(matrix) for name, matrix in matrices.items()} | {STEPS: np.array(steps)}
        self._arrays = {name: np.stack([*self._arrays.get(name, ()), row]) for name, row in added.items()}
        write_atomically(self._path, seal_tensors(safetensors.numpy.save(self._arrays)))


def read_history(path: Path, weights: Mapping[str, np.ndarray]) -> History:
    """The run's final weights give the layers' order and shapes."""
    arrays = _read(path)
    return {
        name: {int(step): spectrum_of(name, matrix.shape, arrays[name][i]) for i, step in enumerate(arrays[STEPS])}
        for name, matrix in matrices_of(weights).items()
    }


def history_csv(histories: Mapping[tuple[str, int], History]) -> str:
    """Given each run's by its arm and seed."""
    writer = csv.writer(text := io.StringIO())
    writer.writerow(["arm", "seed", "layer", "step", *TITLES])
    for run, history in histories.items():
        for layer, spectra in history.items():
            writer.writerows([*run, layer, step, *(getattr(s, n) for n in TITLES)] for step, s in spectra.items())
    return text.getvalue()


def _read(path: Path) -> dict[str, np.ndarray]:
    verify_tensors(content := path.read_bytes(), ())
    return safetensors.numpy.load(content)

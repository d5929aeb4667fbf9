"""What each weight matrix's singular values say about it."""

from __future__ import annotations

import io
import logging
import warnings
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout
from importlib.util import find_spec

import numpy as np
from msgspec import Struct

from amortix.spec.extras import require
from amortix.tables import format_table
from amortix_model.encoding.layout import Floats
from amortix_model.evaluation.ecs import ecs_rank

WITHOUT_EXTRA = "Alpha and the ERG gap need weightwatcher; install it, or Amortix with the extra [spectra]."
# As in WeightWatcher's `analyze`, which fits no smaller layer and ignores smaller squared values.
FEWEST_VALUES, LEAST_SQUARE = 8, 1e-5
TITLES = {
    "ecs_rank": "ECS rank",
    "retained_energy": "retained energy",
    "stable_rank": "stable rank",
    "participation_ratio": "participation ratio",
    "alpha": "alpha",
    "tail": "tail",
    "erg_gap": "ERG gap",
}


class Spectrum(Struct, frozen=True):
    """A matrix of zeros has only a rank. The last three are WeightWatcher's, where it is installed and finds a fit."""

    layer: str
    shape: tuple[int, ...]
    ecs_rank: int
    retained_energy: float | None = None
    stable_rank: float | None = None
    participation_ratio: float | None = None
    alpha: float | None = None
    tail: int | None = None
    erg_gap: int | None = None


def has_weightwatcher() -> bool:
    return find_spec("weightwatcher") is not None


def spectra(weights: Mapping[str, np.ndarray]) -> list[Spectrum]:
    return [spectrum_of(name, matrix.shape, np.linalg.svdvals(matrix)) for name, matrix in matrices_of(weights).items()]


def matrices_of(weights: Mapping[str, np.ndarray]) -> dict[str, Floats]:
    """Each array named `weight` that has two or more rows and columns. A kernel has one row for each output."""
    layers = {
        name.removesuffix("weight").rstrip("._") or name: array.reshape(len(array), -1).astype(np.float64)
        for name, array in weights.items()
        if name.endswith("weight") and array.ndim >= 2
    }
    names = sorted(layers, key=lambda name: [part.zfill(9) if part.isdigit() else part for part in name.split(".")])
    return {name: layers[name] for name in names if min(layers[name].shape) >= 2}


def spectrum_of(layer: str, shape: tuple[int, ...], values: Floats) -> Spectrum:
    """From its singular values, in falling order."""
    if not (rank := ecs_rank(values)):
        return Spectrum(layer, shape, rank)
    shares = values**2 / (values**2).sum()
    own = float(shares[:rank].sum()), float(1 / shares[0]), float(1 / (shares**2).sum())
    return Spectrum(layer, shape, rank, *own, *_power_law(values[::-1] ** 2))


def table(layers: Sequence[Spectrum]) -> str:
    shown = [name for name in TITLES if any(getattr(layer, name) is not None for layer in layers)]
    rows = [[s.layer, "{} x {}".format(*s.shape), *(_cell(getattr(s, name)) for name in shown)] for s in layers]
    return format_table(["layer", "shape", *(TITLES[name] for name in shown)], rows)


def _cell(number: float | None) -> str:
    return "-" if number is None else str(number) if isinstance(number, int) else f"{number:.3f}"


def _power_law(squares: Floats) -> tuple[float, int, int] | tuple[None, None, None]:
    """Alpha, how many of these rising values it was fitted to, and the ERG gap."""
    fitted = squares[squares > LEAST_SQUARE]
    if len(squares) < FEWEST_VALUES or len(fitted) < 2 or not has_weightwatcher():
        return None, None, None
    # WeightWatcher prints as it goes, and sets up the root logger unless that has a handler.
    logging.root.addHandler(placeholder := logging.NullHandler())
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stdout(io.StringIO()):
            library = require("weightwatcher", "spectra")
            fit = library.WW_powerlaw.pl_fit(fitted)
            within, _ = library.RMT_Util.detX_constraint(squares)
    finally:
        logging.root.removeHandler(placeholder)
    tail = int((squares >= fit.xmin).sum())
    return (float(fit.alpha), tail, int(within) - tail) if 1 < fit.alpha < np.inf else (None, None, None)

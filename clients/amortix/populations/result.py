"""A fitted population as a user gets it: virtual patients, conversions, and its file."""

from __future__ import annotations

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import safetensors
import safetensors.numpy
from numpy.typing import NDArray

from amortix.populations import figure, report
from amortix.populations.estimates import Estimates, Record
from amortix.populations.viability import chance_of, draw_viable
from amortix.populations.wire import FORMAT_VERSION
from amortix.simulate.dataset_file import check_format
from amortix.spec.arrays import Floats
from amortix.spec.errors import InvalidInput, PopulationFailed
from amortix.spec.extras import require
from amortix.storage.checksums import seal_tensors, verify_tensors
from amortix.storage.files import save_file

POPULATION_KEY = "amortix_population"
MOST_VIRTUAL, MOST_VALUES = 1_000_000, 50_000_000


class Population(Estimates):
    """What `Client.population` found. It prints as tables, and has `fit`, `warnings`, `residuals` and `convergence`.

    `arrays` are [chains, draws, ...]: `centres` on their scales, `spreads`, and any `assay_cvs`, `offsets` and
    `widths`. Those named `viability.*` are the learned viability.
    """

    def patients(self, n: int = 1000, seed: int | None = None, draw: int | None = None) -> dict[str, Floats]:
        """Draw virtual patients. Where the simulator fails for some, these are viable under all the table's settings.

        Args:
            n: How many: up to a million, and 50 million values in all.
            seed: The same one gives the same patients.
            draw: The one posterior draw that all come from, as the patients of one trial would. By default each has
                its own, so they also vary by what is unknown about the population.

        Returns:
            Each parameter's `n` values by name, in your units. They are not cut to its bounds.

        Raises:
            InvalidInput: `n` or `draw` is out of range.
            PopulationFailed: Hardly any patient is viable under all the table's settings.

        Example:
            rates = population.patients(200, seed=0)["ka"]
        """
        centres, spreads = (self.arrays[key].reshape(-1, len(self.parameters)) for key in ("centres", "spreads"))
        most = min(MOST_VIRTUAL, MOST_VALUES // len(self.parameters))
        if not isinstance(n, int | np.integer) or not 1 <= n <= most:
            raise InvalidInput(f"ask for a whole number of patients, from 1 to {most}", "n")
        if draw is not None and not (isinstance(draw, int | np.integer) and 0 <= draw < len(centres)):
            raise InvalidInput(f"the draws are numbered from 0 to {len(centres) - 1}", "draw")
        rng = np.random.default_rng(seed)
        chosen = rng.integers(len(centres), size=n) if draw is None else np.full(n, draw)

        def propose(which: NDArray[np.int64]) -> tuple[Floats, Floats | float]:
            normals = rng.standard_normal((len(which), len(self.parameters)))
            values = self.record.variation.patients(centres[chosen[which]], spreads[chosen[which]], normals)
            return values, chance_of(self.arrays, self.parameters, values)

        values = draw_viable(propose, n, rng)
        if np.isnan(values).any():
            raise PopulationFailed("hardly any patient is viable under all the table's settings", code="few_viable")
        return {parameter.name: values[:, i] for i, parameter in enumerate(self.parameters)}

    def to_arviz(self) -> Any:
        """Convert it for ArviZ.

        Returns:
            ArviZ's data, with the inferred draws, the printed values and the divergences.

        Raises:
            MissingExtra: ArviZ is not installed.

        Example:
            arviz.summary(population.to_arviz())
        """
        arviz = require("arviz", "notebook")
        summary = self.summary()
        told = {"fit_ok": int(self.fit.ok), "warnings": "\n".join(notice.message for notice in self.warnings)}
        groups = {
            "posterior": {name: values for name, values in self.draws.items() if summary[name].moved is not None},
            "observed_data": {"value": np.array([residual.row.value for residual in self.residuals])},
        }
        if "diverging" in self.arrays:
            groups["sample_stats"] = {"diverging": self.arrays["diverging"] > 0}
        places = {"coords": {"row": [residual.row.row for residual in self.residuals]}, "dims": {"value": ["row"]}}
        old = arviz.__version__.startswith("0.")
        found = arviz.from_dict(**groups, **places) if old else arviz.from_dict(groups, **places)
        found.posterior.attrs.update(told)
        return found

    def plot(self, on: Any = None) -> Any:
        """Draw printed beside predicted rows, and how up to 24 of the best informed parameters vary over patients.

        Args:
            on: A matplotlib figure to draw on. By default, a new one.

        Returns:
            The figure.

        Raises:
            MissingExtra: matplotlib is not installed.

        Example:
            population.plot().savefig("population.png")
        """
        return figure.draw(self, on)

    def save(self, path: str | Path) -> None:
        """Write it whole to one file, for `Population.load`.

        Args:
            path: A file that is there stays whole until this one is.

        Raises:
            OSError: The file cannot be written.

        Example:
            population.save("bolus.safetensors")
        """
        save_file(path, self.to_bytes())

    def to_bytes(self) -> bytes:
        """The content of the file that `save` writes: `Population.from_bytes(population.to_bytes())`."""
        arrays = {name: np.ascontiguousarray(values, "<f8") for name, values in self.arrays.items()}
        return seal_tensors(safetensors.numpy.save(arrays, {POPULATION_KEY: msgspec.json.encode(self.record).decode()}))

    @staticmethod
    def load(path: str | Path) -> Population:
        """Open a population that any release saved.

        Args:
            path: A file that `save` wrote, or a job's result.

        Returns:
            The population, whole. It needs neither the simulator nor the pool.

        Raises:
            InvalidInput: The file is damaged, of another kind, or of a later format.
            OSError: It cannot be read.

        Example:
            population = amortix.Population.load("bolus.safetensors")
        """
        return Population.from_bytes(Path(path).read_bytes())

    @staticmethod
    def from_bytes(content: bytes) -> Population:
        """As `load`, from the file's content. Anything else raises `InvalidInput`."""
        try:
            arrays = safetensors.numpy.load(content)
            text = verify_tensors(content, [POPULATION_KEY], len(content))[POPULATION_KEY]
            check_format(text, FORMAT_VERSION)
            population = Population(msgspec.convert(json.loads(text), Record), arrays)
            population.summary()
            with suppress(PopulationFailed):
                population.patients(1)
        except (LookupError, TypeError, ValueError, RecursionError, safetensors.SafetensorError) as error:
            raise InvalidInput(f"this is no population as Population.save writes them: {str(error)[:200]}") from None
        return population

    def __repr__(self) -> str:
        return report.as_text(self)

    def _repr_html_(self) -> str:
        return report.as_html(self)

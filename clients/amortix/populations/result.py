"""A fitted population as a user gets it: virtual patients, conversions, and its file."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import safetensors
import safetensors.numpy

from amortix.populations import figure, report
from amortix.populations.estimates import Estimates, Record
from amortix.populations.wire import FORMAT_VERSION
from amortix.spec.arrays import Floats
from amortix.spec.errors import InvalidInput
from amortix.spec.extras import require
from amortix.storage.checksums import seal_tensors, verify_tensors
from amortix.storage.files import save_file

POPULATION_KEY = "amortix_population"
MOST_VIRTUAL = 1_000_000


class Population(Estimates):
    """What `Client.population` found. It prints as tables, and has `fit`, `warnings`, `residuals` and `convergence`.

    `arrays` are [chains, draws, ...]: `centres` on their scales, `spreads`, and any `offsets` and `widths`.
    """

    def patients(self, n: int = 1000, seed: int | None = None, draw: int | None = None) -> dict[str, Floats]:
        """`n` virtual patients' parameters by name, in your units: `population.patients(200, seed=0)["ka"]`.

        Each comes from a posterior draw of its own, so they also vary by what is unknown about the population.
        With `draw`, all come from that one, as the patients of one trial would.
        """
        centres, spreads = (self.arrays[key].reshape(-1, len(self.parameters)) for key in ("centres", "spreads"))
        if not isinstance(n, int | np.integer) or not 1 <= n <= MOST_VIRTUAL:
            raise InvalidInput(f"ask for a whole number of patients, from 1 to {MOST_VIRTUAL}", "n")
        if draw is not None and not (isinstance(draw, int | np.integer) and 0 <= draw < len(centres)):
            raise InvalidInput(f"the draws are numbered from 0 to {len(centres) - 1}", "draw")
        rng = np.random.default_rng(seed)
        chosen = rng.integers(len(centres), size=n) if draw is None else np.full(n, draw)
        normals = rng.standard_normal((n, len(self.parameters)))
        values = self.record.variation.patients(centres[chosen], spreads[chosen], normals)
        return {parameter.name: values[:, i] for i, parameter in enumerate(self.parameters)}

    def to_arviz(self) -> Any:
        """The inferred draws, the printed values and the divergences: `arviz.summary(population.to_arviz())`."""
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
        """A matplotlib figure, new or `on` yours: `population.plot().savefig("population.png")`.

        It has printed beside predicted rows, and each parameter's distribution over patients.
        """
        return figure.draw(self, on)

    def save(self, path: str | Path) -> None:
        """Write it whole to one file: `population.save("bolus.safetensors")`."""
        save_file(path, self.to_bytes())

    def to_bytes(self) -> bytes:
        """The content of the file that `save` writes."""
        arrays = {name: np.ascontiguousarray(values, "<f8") for name, values in self.arrays.items()}
        return seal_tensors(safetensors.numpy.save(arrays, {POPULATION_KEY: msgspec.json.encode(self.record).decode()}))

    @staticmethod
    def load(path: str | Path) -> Population:
        """The population that `save` wrote: `amortix.Population.load("bolus.safetensors")`."""
        return Population.from_bytes(Path(path).read_bytes())

    @staticmethod
    def from_bytes(content: bytes) -> Population:
        """As `load`, from the file's content. Anything else raises `InvalidInput`."""
        try:
            arrays = safetensors.numpy.load(content)
            plain = json.loads(verify_tensors(content, [POPULATION_KEY], len(content))[POPULATION_KEY])
            if plain["format_version"] > FORMAT_VERSION:
                raise ValueError(f"it has format {plain['format_version']}; upgrade Amortix to read it")
            population = Population(msgspec.convert(plain, Record), arrays)
            population.summary()
            population.patients(1)
        except (LookupError, TypeError, ValueError, RecursionError, safetensors.SafetensorError) as error:
            raise InvalidInput(f"this is no population as Population.save writes them: {str(error)[:200]}") from None
        return population

    def __repr__(self) -> str:
        return report.as_text(self)

    def _repr_html_(self) -> str:
        return report.as_html(self)

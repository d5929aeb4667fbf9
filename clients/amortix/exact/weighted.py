"""An exact answer, with the figures that vouch for it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from amortix.spec.arrays import Floats
from amortix.spec.weights import resample, shares_of
from amortix.spec.wire import EvidenceReply, Fit, Method, Notice


@dataclass(frozen=True)
class Weighted:
    """`places` and `log_weights` are a pool of weighted draws."""

    places: Floats
    log_weights: Floats
    log_evidence: float
    standard_error: float
    ess: float
    pareto_k: float
    evaluations: int
    method: Method

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        return self.places.take(resample(shares_of(self.log_weights), count, rng), 0)

    def proof(self) -> dict[str, Any]:
        return {"ess": self.ess, "pareto_k": self.pareto_k, "evaluations": self.evaluations, "method": self.method}

    def evidence(self, seed: int, model: str, fit: Fit, warnings: list[Notice]) -> EvidenceReply:
        estimate: dict[str, Any] = {"log_evidence": self.log_evidence, "standard_error": self.standard_error}
        return EvidenceReply(seed=seed, model=model, fit=fit, warnings=warnings, **estimate, **self.proof())

    def notices(self, wanted: int) -> list[Notice]:
        if self.method == "direct" or self.ess >= wanted:
            return []
        message = f"the run ended at {self.ess:.0f} effective draws, short of {wanted}; allow more evaluations"
        return [Notice("few_effective_draws", message)]

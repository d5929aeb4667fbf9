"""TraceWall, from rg_optimizers: a correction after an optimizer's step, within each matrix's ECS."""

from amortix_model.tracewall.correction import Correction
from amortix_model.tracewall.wrapper import TraceWall

__all__ = ["Correction", "TraceWall"]

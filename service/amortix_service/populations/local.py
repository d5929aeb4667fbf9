"""`amortix.local().population(...)`: the fit in the caller's own process."""

from __future__ import annotations

from amortix.populations.result import Population
from amortix.populations.study import Study
from amortix.spec.errors import InvalidInput
from amortix.spec.progress import progress_bar


def population_for(study: Study) -> Population:
    from amortix_model.populations.fit import fit_population

    if (pool := study.pool()) is None:
        raise InvalidInput("this pool is on a server; fit there, or give the amortix.Dataset itself")
    with progress_bar(study.progress) as report:
        return fit_population(pool, study.question, report)

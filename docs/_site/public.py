"""The SDK's public names, for the reference and for the test of their docstrings."""

import inspect
from functools import cached_property

import amortix
from amortix.optuna import AmortixSampler

NAMES = {name: getattr(amortix, name) for name in amortix.__all__} | {"optuna.AmortixSampler": AmortixSampler}

# The three packages call these across their borders, so they have no underscore. Users have no need of them.
INTERNAL = {
    "AsyncClient": "run",
    "Card": "takes_domain takes_table whole_input",
    "Client": "run",
    "Dataset": "join of take",
    "FieldSimulator": "draw draw_blocks job_settings job_upload run",
    "JobSubject": "job_settings job_upload",
    "Likelihood": "bind wanted",
    "Population": "from_bytes shown_parameters to_bytes",
    "Simulator": "check_storable chooses_outputs draw is_noiseless is_storable prepare run run_at takes twice "
    "with_outcomes",
    "Trajectories": "check encode job_settings job_upload join of open pieces",
}
# Of these, users only make one and hand it on.
OPAQUE = {"AmortixSampler", "Covariate", "Prior", "Refine", "Variable"}


def members(kind: type) -> dict[str, object]:
    """Its public methods and properties, inherited ones too, in the order of the source."""
    found: dict[str, object] = {}
    if kind.__name__ in OPAQUE:
        return found
    for base in kind.__mro__:
        if base.__module__.startswith("amortix"):
            internal = INTERNAL.get(kind.__name__, "").split() + INTERNAL.get(base.__name__, "").split()
            for name in vars(base):
                member = getattr(kind, name, None)
                is_call = inspect.isroutine(member) or isinstance(member, property | cached_property)
                if is_call and not name.startswith("_") and name not in internal:
                    found.setdefault(name, member)
    return found

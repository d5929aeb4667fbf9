"""The Amortix server and command line. This file alone names the applications, and joins them to the core.

| Seam | A plugin is | Its name is |
|---|---|---|
| extensions | `(service) -> Extension`, for what lives as long as the service | its key in `service.extensions` |
| routes | a list of `Operation` | free |
| jobs | a `Kind` of job | the request's `kind` |
| datasets | a `DatasetKind` | the kind of job that takes it |
| trainers | `(subject, store, config, flags) ->` what trains it in this process, or None | free |
| fit | `(model, table, stated tokens, **options)`, which prints the answer | its option of `amortix fit` |
| commands | a function, or a Typer with subcommands | the command's |
"""

from amortix_model.plugins import register

register("extensions", exact="amortix_service.exact.answers:ExactAnswers")
register(
    "routes",
    exact="amortix_service.exact.routes:OPERATIONS",
    fields="amortix_service.fields.routes:OPERATIONS",
    groups="amortix_service.groups.routes:OPERATIONS",
    playground="amortix_service.playground.page:OPERATIONS",
    tables="amortix_service.playground.tables:OPERATIONS",
)
register(
    "jobs",
    training="amortix_service.jobs.training:KIND",
    population="amortix_service.populations.job:KIND",
    fields="amortix_service.fields.job:KIND",
    focus="amortix_service.focus.job:KIND",
)
register("datasets", fields="amortix_service.fields.datasets:TRAJECTORIES", focus="amortix_service.focus.job:ROUND")
register("trainers", focus="amortix_service.focus.local:trainer", fields="amortix_service.fields.local:trainer")
register("fit", by="amortix_service.groups.command:fit_by")
register(
    "commands",
    population="amortix_service.populations.command:population",
    fields="amortix_service.fields.commands:app",
    policy="amortix_service.design.command:policy",
    compare="amortix_service.comparison.command:compare",
    **{"import": "amortix_service.nanoace.command:import_model"},
)

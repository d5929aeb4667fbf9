from __future__ import annotations

import sys
from pathlib import Path
from typing import Annotated, Any

import msgspec
from typer import Argument, Option

from amortix.spec.errors import InvalidInput
from amortix_service.cli.options import AsJson, ModelsFolder, Origin
from amortix_service.cli.outputs import check_targets


def evaluate(
    model: Annotated[str, Argument(help="name, or name@version.")],
    task: Origin = None,
    simulations: Annotated[int, Option(min=50, max=1_000_000)] = 2000,
    seed: Annotated[int, Option(min=0)] = 0,
    plot: Annotated[Path | None, Option(help="Save the diagnosis in this PNG, SVG or PDF file.")] = None,
    spectra: Annotated[bool, Option("--spectra", help="Also describe each layer's singular values.")] = False,
    only_spectra: Annotated[bool, Option("--only-spectra", help="Just those, which needs no task.")] = False,
    models: ModelsFolder = None,
    as_json: AsJson = False,
) -> None:
    """Measure a model on fresh simulations: log density, recovery, calibration and KL from the exact answer."""
    from amortix.client.diagnosis import Diagnosis
    from amortix.client.results.plots import blank_figure
    from amortix_model.evaluation import report
    from amortix_model.evaluation import spectra as layers
    from amortix_model.publishing.reevaluation import reevaluate, subject_of
    from amortix_model.store import network_weights
    from amortix_service.engine.catalog import ModelRegistry

    if only_spectra and plot:
        raise InvalidInput("rank histograms need simulations; use --spectra in place of --only-spectra", "plot")
    check_targets(plot=plot)
    registry = ModelRegistry(models)
    card = registry.card(model)
    tables = []
    result = dict[str, Any]()
    if not only_spectra:
        measured = reevaluate(registry.load(card, "cpu"), subject_of(card, task), simulations, seed)
        diagnosis = Diagnosis(msgspec.structs.replace(card, quality=measured))
        tables += [report.table(measured), str(diagnosis)]
        result |= msgspec.to_builtins(measured)
    if spectra or only_spectra:
        result["spectra"] = layers.spectra(network_weights(registry.weights(card)))
        tables.append(layers.table(result["spectra"]))
        if not layers.has_weightwatcher():
            print(layers.WITHOUT_EXTRA, file=sys.stderr)
    print(msgspec.json.encode(result).decode() if as_json else "\n\n".join(tables))
    if plot:
        diagnosis.plot(figure=blank_figure()).savefig(plot, dpi=120)

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from amortix.client.results.plots import blank_figure
from amortix.spec.errors import InvalidInput, restated
from amortix.spec.wire import Prior
from amortix.tables.cells import shown
from amortix_service.cli.options import AsJson, DecimalMark, Encoding, Level, Many, ModelsFolder, Plot, Sheet, with_cure
from amortix_service.cli.outputs import check_targets, indented_json, save_columns
from amortix_service.cli.values import plain_number, prior, unreadable

_BELIEF = "a known VALUE, MEAN+-SD, or a 95% interval LOW..HIGH"


def population(
    simulator: Annotated[str, Argument(help="file.py:name, or a saved pool.")],
    file: Annotated[Path, Argument(help="A CSV file or a workbook: cohort, n, readout, time, statistic, value.")],
    known: Annotated[Many, Option("--set", metavar="NAME=VALUE", help="A setting that the table leaves out.")] = None,
    centre: Annotated[Many, Option("--centre", "--center", metavar="NAME=PRIOR", help=f"{_BELIEF}.")] = None,
    centre_draws: Annotated[
        Path | None,
        Option("--centre-draws", "--center-draws", metavar="FILE", help="A joint prior: a column of draws for each."),
    ] = None,
    spread: Annotated[Many, Option(metavar="NAME=PRIOR", help="The same for the SD between patients.")] = None,
    scale: Annotated[Many, Option(metavar="NAME=SCALE", help="log or logit.")] = None,
    correlation: Annotated[Many, Option(metavar="NAME,NAME=R", help="Between patients. Default: 0.")] = None,
    assay_cv: Annotated[
        Many, Option(metavar="[NAME=]PRIOR", help="Assay noise that the simulator leaves out, as 0.15, or unknown.")
    ] = None,
    plausible: Annotated[Many, Option(metavar="NAME=LOW..HIGH", help="Weight out patients beyond this range.")] = None,
    discrepancy: Annotated[bool, Option("--discrepancy", help="Give each readout an offset and a width.")] = False,
    model: Annotated[str | None, Option(help="An amortized model of this design, in place of sampling.")] = None,
    simulations: Annotated[int | None, Option(help="The pool's size. Default: 8192 or 16384.")] = None,
    workers: Annotated[int | None, Option(min=0, help="Processes that simulate. Default: as many as help.")] = None,
    emulator_steps: Annotated[int | None, Option(help="Default: 5000.")] = None,
    chains: Annotated[int | None, Option(help="Default: 4.")] = None,
    draws: Annotated[int | None, Option(help="For each chain. Default: 500.")] = None,
    seed: Annotated[int, Option(min=0, max=2**63 - 2, metavar="N")] = 0,
    level: Level = 0.9,
    save: Annotated[Path | None, Option(metavar="FILE", help="Save it, for amortix.Population.load.")] = None,
    plot: Plot = None,
    patients: Annotated[Path | None, Option(metavar="FILE", help="Save virtual patients as CSV.")] = None,
    n: Annotated[int, Option("--n", "-n", min=1, max=1_000_000, help="How many virtual patients.")] = 1000,
    as_json: AsJson = False,
    sheet: Sheet = None,
    decimal: DecimalMark = None,
    encoding: Encoding = "utf-8",
    url: Annotated[str | None, Option(help="A server whose workers fit it, with the key in AMORTIX_API_KEY.")] = None,
    models: ModelsFolder = None,
) -> None:
    """Find each parameter's centre and spread between patients, from the summaries that papers print."""

    import amortix
    from amortix.client.conditioned import muted
    from amortix.client.results import interval_levels
    from amortix.populations import report

    interval_levels(level)
    source = Path(simulator.partition(".py:")[0] + ".py" * (".py:" in simulator))
    check_targets(file, source, centre_draws, save=save, patients=patients, plot=plot)
    options: dict[str, Any] = {
        "settings": {name: _setting(text) for name, text in _assigned(known, "--set").items()},
        "centres": {name: _belief(text, "--centre") for name, text in _assigned(centre, "--centre").items()},
        "spreads": {name: _belief(text, "--spread") for name, text in _assigned(spread, "--spread").items()},
        "scales": _assigned(scale, "--scale"),
        "correlations": dict(_pair(*each) for each in _assigned(correlation, "--correlation").items()),
    }
    if assay_cv and len(assay_cv) == 1 and "=" not in assay_cv[0]:
        options["assay_cv"] = _assay(assay_cv[0])
    else:
        options["assay_cv"] = {name: _assay(text) for name, text in _assigned(assay_cv, "--assay-cv").items()}
    options["plausible"] = {name: _range(text) for name, text in _assigned(plausible, "--plausible").items()}
    if centre_draws:
        draws_of = amortix.read_summaries(centre_draws, encoding=encoding, decimal=decimal).columns
        options["centres"][tuple(c.name for c in draws_of)] = list(zip(*(c.numbers() for c in draws_of), strict=True))
    options |= {"discrepancy": discrepancy, "model": model, "simulations": simulations, "workers": workers}
    options |= {"emulator_steps": emulator_steps, "chains": chains, "draws": draws, "seed": seed}
    with amortix.connect(url) if url else amortix.local(models) as client, muted():
        table = found = None
        try:
            table = amortix.read_summaries(file, sheet=sheet, encoding=encoding, decimal=decimal)
            found = client.population(_subject(simulator), table, **options)
        except InvalidInput as error:
            field = str(file) if error.field == "summaries" else error.field
            raise restated(error, field, with_cure(error)) from None
        finally:
            if table and (as_json or not found):  # A result's text has them already.
                table.print_notes()
    print(indented_json(report.as_plain(found, level)) if as_json else report.as_text(found, level, None))
    if save:
        found.save(save)
    if patients:
        save_columns({name: column.tolist() for name, column in found.patients(n, seed).items()}, patients)
    if plot:
        found.plot(blank_figure()).savefig(plot, dpi=150)


def _subject(reference: str) -> Any:
    from amortix import Dataset, Simulator
    from amortix.simulate.dataset_file import DatasetFile
    from amortix_model.tasks import SHIPPED, find_task

    is_file = reference not in SHIPPED and (".py" in reference or Path(reference).is_file())
    subject = find_task(reference) if is_file else None
    if not isinstance(subject, Simulator | Dataset | DatasetFile):
        raise InvalidInput(f"{shown(reference)} does not work; give file.py:name or a saved pool", "simulator")
    return Dataset.load(subject.path) if isinstance(subject, DatasetFile) else subject


def _assigned(texts: Sequence[str] | None, option: str) -> dict[str, str]:
    found: dict[str, str] = {}
    for text in texts or ():
        name, equals, value = (part.strip() for part in text.partition("="))
        if not equals or name in found:
            raise unreadable(text, "NAME=..., once for each name", option)
        found[name] = value
    return found


def _setting(text: str) -> float | str:
    return text if (number := plain_number(text)) is None else number


def _belief(text: str, option: str) -> float | Prior:
    return prior(text, option, _BELIEF) if (number := plain_number(text)) is None else number


def _assay(text: str) -> float | Prior | str:
    return text if text == "unknown" else _belief(text, "--assay-cv")


def _range(text: str) -> tuple[float | None, ...]:
    ends = text.split("..")
    if len(ends) != 2 or "..." in text or any(end and plain_number(end) is None for end in ends):
        raise unreadable(text, "LOW..HIGH, and leave out an open end", "--plausible")
    return tuple(plain_number(end) if end else None for end in ends)


def _pair(names: str, text: str) -> tuple[tuple[str, ...], float]:
    if names.count(",") != 1 or (number := plain_number(text)) is None:
        raise unreadable(f"{names}={text}", "it as ka,ke=0.3", "--correlation")
    return tuple(name.strip() for name in names.split(",")), number

from __future__ import annotations

import sys
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

from amortix.spec.errors import restated
from amortix.tables.units import TimeUnit
from amortix_model import plugins
from amortix_service.cli.options import AsJson, DecimalMark, Encoding, Level, Many, ModelsFolder, Plot, Sheet, with_cure
from amortix_service.cli.outputs import check_targets, save_columns


def fit(
    model: Annotated[str, Argument(help="name, or name@version.")],
    file: Annotated[Path, Argument(help="A CSV file or an .xlsx workbook; - is standard input.")],
    x: Annotated[Many, Option("--x", metavar="COLUMN", help="Times, dates or an input. Repeat it for more.")] = None,
    y: Annotated[Many, Option("--y", metavar="[NAME=]COLUMN", help="The observations. Repeat it for more.")] = None,
    known: Annotated[Many, Option("--set", metavar="NAME=VALUE", help="A setting, or a latent you know.")] = None,
    prior: Annotated[
        Many,
        Option(
            metavar="NAME=PRIOR",
            help="MEAN+-SD, a 95% interval LOW..HIGH, LABEL:WEIGHT,LABEL:WEIGHT, a family of scipy.stats as in "
            "t(3,0,1), or a CSV file of draws or of a density.",
        ),
    ] = None,
    forecast: Annotated[int, Option(min=0, max=1000, metavar="N", help="Predict N steps past the last row.")] = 0,
    at: Annotated[
        Many, Option(metavar="PLACES", help="Predict at 14, a date, FIRST..LAST[:STEP], or X1,X2 for two inputs.")
    ] = None,
    level: Level = 0.9,
    refine: Annotated[bool, Option("--refine", help="Correct the answer with the model's likelihood.")] = False,
    plot: Plot = None,
    draws: Annotated[Path | None, Option(metavar="FILE", help="Save joint draws as CSV.")] = None,
    n: Annotated[int, Option("--n", "-n", min=2, help="How many draws, for --draws and --refine.")] = 2000,
    seed: Annotated[int, Option(min=0, max=2**63 - 1, metavar="N")] = 0,
    as_json: AsJson = False,
    bounds: Annotated[Many, Option(metavar="LOW..HIGH", help="For optimize: each input's range, in order.")] = None,
    goal: Annotated[Literal["minimize", "maximize"] | None, Option(help="For optimize. Default: minimize.")] = None,
    where: Annotated[Many, Option(metavar="COLUMN=VALUE", help="Use only these rows.")] = None,
    by: Annotated[str | None, Option(metavar="COLUMN", help="Fit each person in it, and pool them.")] = None,
    across: Annotated[
        Many, Option(metavar="NAME[=HOW]", help="With --by: a latent to pool, as in drift=log,mean:0+-1,sd:0; or none.")
    ] = None,
    strict: Annotated[bool, Option(help="With --by: refuse people who fit badly or disagree.")] = True,
    time_unit: Annotated[TimeUnit | None, Option(help="Of the times, which are turned into the model's.")] = None,
    confirm: Annotated[
        Many, Option(metavar="WHAT", help="counts: the column is what the model takes; together: it is one data set.")
    ] = None,
    layout: Annotated[Literal["columns", "rows"] | None, Option(help="Where each variable lies.")] = None,
    sheet: Sheet = None,
    dates: Annotated[Literal["dmy", "mdy", "ymd"] | None, Option(help="The order in dates like 01/02/2024.")] = None,
    decimal: DecimalMark = None,
    encoding: Encoding = "utf-8",
    url: Annotated[str | None, Option(help="A server to ask, with the key in AMORTIX_API_KEY.")] = None,
    models: ModelsFolder = None,
) -> None:
    """Fit a model to a CSV file or a spreadsheet. It needs no server."""
    import amortix
    from amortix.client.conditioned import muted
    from amortix.table_file import read_table
    from amortix.table_tokens import expected_names, observations
    from amortix.tables.rows import MOST_BYTES
    from amortix_service.cli import fit_answer, fit_input, fit_output

    check_targets(file, plot=plot, draws=draws)
    if by and (forecast or at or refine or bounds or goal):
        raise amortix.InvalidInput("a group takes no --forecast, --at, --refine, --bounds or --goal", "--by")
    if (across or not strict) and not by:
        raise amortix.InvalidInput("add --by COLUMN, which names the people", "--across and --no-strict")
    if set(confirm or []) - {"counts", "together"}:
        raise amortix.InvalidInput("write counts or together", "--confirm")
    from_pipe = str(file) == "-"
    with sys.stdin.buffer if from_pipe else file.open("rb") as stream:
        content = stream.read(MOST_BYTES + 1)
    with amortix.connect(url) if url else amortix.local(models) as client, muted():
        subject = client.model(model)
        table = None
        card = subject.card
        x = x or []
        y = y or []
        where = where or []
        stated = fit_input.stated(card, known or [], prior or [], encoding=encoding, decimal=decimal)
        try:
            name = "standard input" if from_pipe else str(file)
            expect = expected_names(card, *x, *y)
            table = read_table(
                content,
                name,
                expect=expect,
                sheet=sheet,
                encoding=encoding,
                decimal=decimal,
                dates=dates,
                layout=layout,
            )
            chosen = fit_input.rows_where(table, where)
            choices: dict[str, Any] = {"x": x, "y": y, "unit": time_unit, "confirmed": confirm or []}
            if by:
                asked = {"level": level, "n": n, "seed": seed, "as_json": as_json, "draws": draws, "plot": plot}
                plugins.load("fit", "by")(subject, chosen, stated, by, choices, across or [], strict, **asked)
                return
            found = observations(card, chosen, given=[token.var for token in stated], **choices)
            if not (x and y):
                found.note_unused()
        except amortix.InvalidInput as error:
            raise restated(error, error.field, with_cure(error)) from None
        finally:
            if table:
                table.print_notes()
        posterior = fit_answer.condition(subject, found, stated, fit_input.domain(card, found, bounds or [], goal))
        wanted = fit_input.places(posterior, found, forecast, at or [])
        with fit_answer.blaming_gaps(found):
            answer = fit_answer.ask(posterior, wanted, level, n if draws or refine else 0, seed, refine)
        print(fit_output.as_json(answer, found) if as_json else fit_output.as_text(answer, found, x + y))
        if draws and answer.draws:
            save_columns(answer.draws.columns(), draws)
        if plot:
            fit_output.save_figure(answer, found, plot)

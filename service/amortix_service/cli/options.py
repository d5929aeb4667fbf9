"""Options that several commands share."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Option

from amortix.spec.errors import InvalidInput

Many = list[str] | None
# The option that settles each kind of doubt.
_CURES = {
    "unclear_columns": "--x COLUMN --y COLUMN",
    "ambiguous_dates": "--dates dmy, mdy or ymd",
    "ambiguous_numbers": "--decimal point or comma",
    "wrong_encoding": "--encoding cp1252 for Windows, utf-16 for Excel's Unicode text",
    "several_data_sets": "--where COLUMN=VALUE picks one, --by COLUMN fits each, --confirm together joins them",
    "unclear_unit": "--time-unit weeks, days or another",
    "other_counts": "`incidence` takes new cases, and `epidemic` the number ill; --confirm counts goes on as it is",
}


def env_flag(name: str, text: str, **more: Any) -> Any:
    """An option that the variable AMORTIX_NAME also sets."""
    return Option(f"--{name.replace('_', '-')}", envvar=f"AMORTIX_{name.upper()}", help=text, **more)


_MODELS = "Your own models, beside the shipped ones. Default: ~/.local/share/amortix/models."
ModelsFolder = Annotated[Path | None, env_flag("models", _MODELS, file_okay=False)]
Device = Annotated[str, env_flag("device", "auto, cpu, cuda or cuda:N.")]
MetricsPort = Annotated[int | None, env_flag("metrics_port", "Serve metrics here, with no key.", min=1, max=65535)]
MetricsHost = Annotated[str, env_flag("metrics_host", "Where the metrics port listens.")]
AsJson = Annotated[bool, Option("--json", help="Print the result as JSON.")]
Origin = Annotated[
    str | None, Option(help="file.py:name, a saved dataset or a shipped task. Default: its shipped task.")
]
Sheet = Annotated[str | None, Option(help="Default: the first that has the columns.")]
DecimalMark = Annotated[Literal["point", "comma"] | None, Option(help="The decimal mark, as in 1.234.")]
Encoding = Annotated[str, Option(help="Of a text file.")]
Level = Annotated[float, Option(help="The intervals' probability.")]
Plot = Annotated[Path | None, Option(metavar="FILE", help="Save a figure as PNG, SVG or PDF.")]


def with_cure(error: InvalidInput) -> str:
    """Its message, with the option that would settle it."""
    return f"{error.message} ({_CURES[error.code]})" if error.code in _CURES else error.message

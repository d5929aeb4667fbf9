"""Options that several commands share."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

from typer import Option

ModelsFolder = Annotated[
    Path | None,
    Option(
        "--models",
        envvar="AMORTIX_MODELS",
        file_okay=False,
        help="Your own models, beside the shipped ones. Default: ~/.local/share/amortix/models.",
    ),
]
Device = Annotated[str, Option(envvar="AMORTIX_DEVICE", help="auto, cpu, cuda or cuda:N.")]
AsJson = Annotated[bool, Option("--json", help="Print the result as JSON.")]
Origin = Annotated[
    str | None, Option(help="file.py:name, a saved dataset or a shipped task. Default: its shipped task.")
]

"""The generated reference: the SDK from its docstrings, the commands from their parser, the routes from OpenAPI."""

import inspect
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

import typer
from navigation import toctree
from public import NAMES, members
from sphinx.application import Sphinx

from amortix_service import cli
from amortix_service.http.app import OPERATIONS
from amortix_service.http.openapi import describe

# Each page of the SDK has the names from these modules, in this order.
PAGES = {
    "Clients and jobs": ["api.clients", "spec.job_wire"],
    "Models and posteriors": ["api.posterior", "spec.wire", "exact.refining", "spec.cards"],
    "Results": ["client.results", "client.diagnosis", "client.suggestions", "exact.results"],
    "Simulators": ["spec.variables", "simulate", "client.replicating"],
    "Groups": ["groups"],
    "Optimization": ["api.optimizer", "optuna"],
    "Populations": ["populations"],
    "Fields": ["fields"],
    "Errors and warnings": ["spec.errors"],
}


def table(header: list[str], rows: Iterable[list[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    cells = ([" ".join(cell.split()).replace("|", r"\|") for cell in line] for line in lines)
    return "".join(f"| {' | '.join(line)} |\n" for line in cells) if len(lines) > 2 else ""


def python_entry(name: str) -> str:
    thing = NAMES[name]
    if not inspect.isclass(thing):
        return f".. autofunction:: amortix.{name}"
    if not name.endswith(thing.__name__):
        return f".. py:function:: {name}(...)\n\n   Makes a `{thing.__name__}`, and takes its arguments."
    if issubclass(thing, Exception):
        return f".. autoexception:: amortix.{name}()\n   :show-inheritance:"
    # A class whose docstring has no arguments is one that users are given, and never make.
    entry = f".. autoclass:: amortix.{name}{'' if 'Args:' in (thing.__doc__ or '') else '()'}"
    shown = [] if name.startswith("Async") else list(members(thing))
    return f"{entry}\n   :members: {', '.join(shown)}" if shown else entry


def write_python_pages(app: Sphinx) -> None:
    folder = app.srcdir / "reference" / "python"
    folder.mkdir(exist_ok=True)
    left = dict(NAMES)
    for title, modules in PAGES.items():
        names = [name for m in modules for name, thing in NAMES.items() if thing.__module__.startswith(f"amortix.{m}")]
        # Functions come first, and the async twins last.
        names.sort(key=lambda name: ("async" in name.lower(), name[0].isupper()))
        for name in names:
            del left[name]
        parts = [f"{title}\n{'=' * len(title)}", ".. currentmodule:: amortix", *map(python_entry, names)]
        (folder / f"{slug(title)}.rst").write_text("\n\n".join(parts) + "\n")
    if left:
        raise LookupError(f"no page of the reference has {', '.join(left)}")


def slug(title: str) -> str:
    return title.lower().replace(" ", "-")


def mark_example(app: Sphinx, what: str, name: str, thing: object, options: object, lines: list[str]) -> None:
    if "Example:" in lines:
        at = lines.index("Example:")
        lines[at : at + 1] = ["", "**Example**", "", ".. code-block:: python", ""]


def commands(command: Any, path: str) -> Iterator[str]:
    if hasattr(command, "commands"):
        for name, each in command.commands.items():
            yield from commands(each, f"{path} {name}")
        return
    rows = []
    arguments = []
    for option in (option for option in command.params if not option.hidden):
        names = [*option.opts, *option.secondary_opts]
        if option.param_type_name == "argument":
            names = [(option.metavar or option.name).upper()]
            arguments.append(names[0] if option.required else f"[{names[0]}]")
        elif option.metavar:
            names[-1] += f" {option.metavar}"
        notes = [re.sub(r"--[\w-]+", r"`\g<0>`", option.help or "")]
        if option.default not in (None, "", [], ()) and not getattr(option, "is_flag", False):
            notes.append(
                f"Default: `{option.show_default if isinstance(option.show_default, str) else option.default}`."
            )
        if option.envvar:
            notes.append(f"Variable: `{option.envvar}`.")
        rows.append([", ".join(f"`{name}`" for name in names), " ".join(notes)])
    usage = " ".join([path, *arguments, "[OPTIONS]"])
    yield f"## {path}\n\n```text\n{usage}\n```\n\n{inspect.cleandoc(command.help)}\n\n{table(['', 'Meaning'], rows)}"


def type_of(schema: dict[str, Any]) -> str:
    if "$ref" in schema:
        name = schema["$ref"].rpartition("/")[2]
        return f"[{name}](#schema-{name.lower()})"
    if "anyOf" in schema:
        return " or ".join(map(type_of, schema["anyOf"]))
    if "enum" in schema:
        return " or ".join(f"`{json.dumps(value)}`" for value in schema["enum"])
    if "prefixItems" in schema:
        return f"({', '.join(map(type_of, schema['prefixItems']))})"
    for key, words in (("items", "list of"), ("additionalProperties", "by name:")):
        if isinstance(schema.get(key), dict):
            inner = type_of(schema[key])
            return f"{words} ({inner})" if "anyOf" in schema[key] else f"{words} {inner}"
    return schema.get("type", "anything")


def routes() -> Iterator[str]:
    api = describe(OPERATIONS)
    yield "## Routes"
    for path, methods in api["paths"].items():
        for method, entry in methods.items():
            yield f"### {method.upper()} {path}\n\n{entry['summary'].rstrip('.')}."
            status, reply = next(iter(entry["responses"].items()))
            body = entry.get("requestBody", {}).get("content", {}).get("application/json", {})
            takes = f"Takes {type_of(body['schema'])}. " if body else ""
            gives = f" with {type_of(reply['content']['application/json']['schema'])}" if "content" in reply else ""
            yield f"{takes}Returns {status}{gives}."
            if "example" in body:
                members = ",\n ".join(f'"{key}": {json.dumps(value)}' for key, value in body["example"].items())
                yield f"```json\n{{{members}}}\n```"
    yield "## Schemas"
    for name, schema in sorted(api["components"]["schemas"].items()):
        # A docstring's arguments are the fields. Its later sections are about Python.
        description = re.split(r"^(?:Raises|Example):", schema.get("description", ""), flags=re.MULTILINE)[0]
        description = re.sub(r"^    (\w+):", r"- `\1`:", description.replace("Args:\n", ""), flags=re.MULTILINE)
        rows = []
        for field, each in schema.get("properties", {}).items():
            default = f"`{json.dumps(each['default'])}`" if "default" in each else ""
            rows.append([f"`{field}`", type_of(each), "required" if field in schema["required"] else default])
        yield f"(schema-{name.lower()})=\n### {name}\n\n{description}\n\n{table(['Field', 'Type', 'Default'], rows)}"


def fill_page(app: Sphinx, name: str, source: list[str]) -> None:
    if name == "reference/python":
        source[0] += toctree([f"python/{slug(title)}" for title in PAGES], ":maxdepth: 2")
    elif name == "reference/cli":
        source[0] += "\n" + "\n\n".join(commands(typer.main.get_command(cli.app), "amortix"))
    elif name == "reference/routes":
        source[0] += "\n" + "\n\n".join(routes())


def setup(app: Sphinx) -> None:
    app.connect("builder-inited", write_python_pages)
    app.connect("source-read", fill_page)
    app.connect("autodoc-process-docstring", mark_example, priority=400)  # Before napoleon reads the sections.

"""Every public call says what it takes, gives and raises, and has an example that works."""

import ast
import inspect
import re
import runpy
import textwrap
import types
import typing

import matplotlib.pyplot as plt
import optuna
import pytest
from pages import blocks_of
from paths import ROOT

public = runpy.run_path(str(ROOT / "docs/_site/public.py"))
NAMES = public["NAMES"]
# Users make these. Other classes are what calls return.
MADE = {"Across", "Client", "Covariate", "Likelihood", "Optimizer", "Prior", "Refine", "optuna.AmortixSampler"}
ROUTINE = types.FunctionType | types.MethodType
MEMBERS = {
    f"{name}.{member}": thing
    for name, kind in NAMES.items()
    if inspect.isclass(kind) and name.endswith(kind.__name__)
    for member, thing in public["members"](kind).items()
}
CALLS = {name: thing for name, thing in (NAMES | MEMBERS).items() if isinstance(thing, ROUTINE) or name in MADE}
# They refuse nothing of their own. What any request may raise is in the docstring of Client.
NO_ERRORS = re.compile(
    r"(.*\.(close|columns|datasets|items|jobs|keys|models|posterior|records|AmortixSampler)|Likelihood|Prior|Refine)"
)
# These train, or need a server with workers, or files that only training makes.
NOT_RUN = re.compile(
    r"client\.(train|submit|wait|job|cancel|upload|dataset|delete|restore|population)|http:|await |tokenize"
)
SLOW_MODULES = ("amortix.fields", "amortix.populations")


def example_of(thing):
    return textwrap.dedent(inspect.getdoc(thing).partition("\nExample:\n")[2])


def arguments_of(thing):
    """A TypedDict of options counts as its keys, unless the docstring refers to them as a whole."""
    for name, parameter in inspect.signature(thing).parameters.items():
        if "Unpack" in str(parameter.annotation) and not re.search(rf"`{name}`|\*\*{name}:", thing.__doc__):
            hints = typing.get_type_hints(thing.__init__ if inspect.isclass(thing) else thing)
            yield from typing.get_args(hints[name])[0].__annotations__
        elif name != "self":
            yield name


def test_every_public_name_has_a_docstring():
    assert [name for name, thing in (NAMES | MEMBERS).items() if not thing.__doc__] == []


@pytest.mark.parametrize("name", CALLS)
def test_a_call_has_its_arguments_result_errors_and_an_example(name):
    thing = CALLS[name]
    text = inspect.getdoc(thing)
    assert [each for each in arguments_of(thing) if not re.search(rf"`{each}`|^    \**{each}:", text, re.M)] == []
    if not inspect.isclass(thing) and inspect.signature(thing).return_annotation != "None":
        assert "\nReturns:\n" in text
    assert "\nRaises:\n" in text or NO_ERRORS.fullmatch(name)
    assert ast.parse(example_of(thing)).body


def test_the_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("AMORTIX_MODELS", str(tmp_path))
    given = {"optuna": optuna}
    exec(blocks_of("docs/reference/python.md")[0][1], given)
    examples = {example_of(call): name for name, call in CALLS.items() if not call.__module__.startswith(SLOW_MODULES)}
    cheap = {example: name for example, name in examples.items() if not NOT_RUN.search(example)}
    assert len(cheap) > 60
    with given["client"]:
        for example, name in cheap.items():
            exec(compile(example, name, "exec"), dict(given))
            plt.close("all")

"""A simulator or a dataset from a user's own file. Only the command line comes here: no request names a file."""

from __future__ import annotations

import importlib.util
import sys
import traceback
from pathlib import Path
from typing import Any

from amortix.simulate.dataset import Dataset
from amortix.simulate.simulators import Simulator
from amortix.spec.errors import InvalidInput


def in_file(reference: str) -> tuple[Path, str] | None:
    """The file and the name of `file.py:name`, where the name may be left out."""
    path, found, name = f"{reference}:".rpartition(".py:")
    return (Path(f"{path}.py"), name.removesuffix(":")) if found else None


def load_declared(path: Path, name: str) -> Simulator | Dataset:
    declared: Simulator | Dataset = load_named(path, name, (Simulator, Dataset), "simulator")
    return declared


def load_named(path: Path, name: str, kinds: tuple[type, ...], marker: str) -> Any:
    """Runs the file as a module that can import its neighbours. Without a name, it must declare just one."""
    import cloudpickle

    spec = importlib.util.spec_from_file_location(f"amortix_user_{path.stem}", path)
    if not path.is_file() or not spec or not spec.loader:
        raise InvalidInput(f"there is no file {path}", "task")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    sys.path.append(str(path.resolve().parent))
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == spec.origin]
        raise InvalidInput(
            f"{path}{f', line {lines[-1]}' if lines else ''}: {type(error).__name__}: {error}"
        ) from error
    # Other processes cannot import it by this name.
    cloudpickle.register_pickle_by_value(module)
    declared = {key: value for key, value in vars(module).items() if isinstance(value, kinds)}
    if not name and len(declared) == 1:
        return next(iter(declared.values()))
    # A kind of declaration that another command takes says so itself.
    advice = [text for value in vars(module).values() if (text := vars(type(value)).get("misplaced_advice"))]
    if advice and not declared:
        raise InvalidInput(f"{path} declares {advice[0]}", "task")
    if name not in declared:
        choices = ", ".join(f"{path}:{key}" for key in declared) or f"a function marked with @amortix.{marker}(...)"
        raise InvalidInput(f"{name!r} is no simulator or dataset in {path}; use {choices}", "task")
    return declared[name]

"""The tasks whose models ship with Amortix, and the way to a user's own."""

from pathlib import Path

from amortix.simulate.dataset import Dataset
from amortix.simulate.dataset_file import DatasetFile
from amortix.simulate.simulators import Simulator
from amortix.spec.errors import InvalidInput
from amortix_model import plugins
from amortix_model.tasks.loading import in_file, load_declared

SHIPPED: dict[str, Simulator] = {name: plugins.load("tasks", name) for name in plugins.names("tasks")}

Subject = Simulator | Dataset | DatasetFile


def is_shipped(subject: Subject | None) -> bool:
    """The very object, so that a user's simulator of the same name is not."""
    return any(subject is task for task in SHIPPED.values())


def own_origin(task: Simulator | None) -> str:
    """Empty for a shipped task alone, so that no other model gets its likelihood."""
    return "" if is_shipped(task) else "own"


def find_task(reference: str) -> Subject:
    """A shipped task's name, `file.py:name`, or the path of a saved dataset."""
    if reference in SHIPPED:
        return SHIPPED[reference]
    if declared := in_file(reference):
        return load_declared(*declared)
    if not Path(reference).is_file():
        raise InvalidInput(
            f"there is no task {reference!r}; give file.py:name, a saved dataset, or one of {', '.join(SHIPPED)}",
            "task",
        )
    file = DatasetFile.open(Path(reference))
    file.check()
    return file

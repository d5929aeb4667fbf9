"""The tasks whose models ship with Amortix."""

from amortix.errors import InvalidInput
from amortix_model.tasks import epidemic, gaussian, gp1d, regression, sir
from amortix_model.tasks.task import Task

SHIPPED: dict[str, Task] = {module.TASK.name: module.TASK for module in (gaussian, sir, gp1d, epidemic, regression)}

__all__ = ["SHIPPED", "Task", "find_task"]


def find_task(name: str) -> Task:
    if name not in SHIPPED:
        raise InvalidInput(f"there is no task {name!r}; the shipped ones are {', '.join(SHIPPED)}", "task")
    return SHIPPED[name]

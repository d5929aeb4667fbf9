"""The tasks whose models ship with Amortix."""

from amortix_model.tasks import epidemic, gaussian, gp1d, regression, sir
from amortix_model.tasks.task import Task

SHIPPED = {module.TASK.name: module.TASK for module in (gaussian, sir, gp1d, epidemic, regression)}

__all__ = ["SHIPPED", "Task"]

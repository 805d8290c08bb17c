"""The task registry. A task is a module here that defines a subclass of `Task`."""

from importlib import import_module
from pkgutil import iter_modules

from .base import TASKS, Task, create_task

for _module in iter_modules(__path__):
    import_module(f".{_module.name}", __name__)

__all__ = ["TASKS", "Task", "create_task"]

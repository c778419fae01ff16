"""Training jobs on your own GPUs first, and on spot instances when the queue backs up.

The names in `__all__` and `hybridrun.train` are public. Every other module is private, and may
change in any release.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hybridrun.client.public import (
        Job,
        best,
        cancel,
        get,
        jobs,
        logs,
        rerun,
        submit,
        sweep,
        wait,
    )
    from hybridrun.model.errors import Error

__version__ = "0.2.0"
__all__ = [
    "Error",
    "Job",
    "__version__",
    "best",
    "cancel",
    "get",
    "jobs",
    "logs",
    "rerun",
    "submit",
    "sweep",
    "wait",
]


def __getattr__(name: str) -> object:
    """They are loaded on use, as every command and agent passes through here."""
    import importlib

    if name not in __all__:
        raise AttributeError(f"module 'hybridrun' has no attribute {name!r}")
    module = "model.errors" if name == "Error" else "client.public"
    return getattr(importlib.import_module(f"hybridrun.{module}"), name)

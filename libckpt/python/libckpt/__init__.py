"""Safe, small and fast checkpoints for model training."""

import importlib
from types import ModuleType

from ._checkpoint import Checkpoint, LazyTensor, open
from ._core import CorruptError
from ._core import version as __version__
from ._ema import EMA
from ._layout import Inert
from ._manager import Manager
from ._results import RestoreReport, Resumed, Saved
from ._runs import latest
from ._sampler import ResumableSampler
from ._values import register
from ._whole import load, load_into, save, state_of
from ._writer import Writer

__all__ = [
    "EMA",
    "Checkpoint",
    "CorruptError",
    "Inert",
    "LazyTensor",
    "Manager",
    "RestoreReport",
    "ResumableSampler",
    "Resumed",
    "Saved",
    "Writer",
    "__version__",
    "latest",
    "load",
    "load_into",
    "open",
    "register",
    "save",
    "state_of",
]


def __getattr__(name: str) -> ModuleType:
    """The plug-ins import their frameworks, so they wait until they are asked for."""
    if name in ("distributed", "lightning"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

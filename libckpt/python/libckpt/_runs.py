"""Finding the checkpoint to resume from, for the plug-ins that have no manager."""

import warnings
from collections.abc import Iterable
from pathlib import Path

from . import _core
from ._files import PathLike, require_local


def first_intact(
    directory: Path, catalog: _core.Catalog, order: Iterable[_core.Entry], damaged: set[str]
) -> Path | None:
    """Reads each in turn, and adds those that it passes over to `damaged`."""
    problems = []
    for listed in order:
        entry, path = catalog.verified(listed), directory / listed.name
        if entry.usable:
            if entry.holds_nan:
                warnings.warn(f"{path}: holds NaN", stacklevel=3)
            return path
        if entry.condition == "unreadable":
            raise OSError(f"{path}: {entry.problem}")
        warnings.warn(f"skipped the {entry.condition} {path}: {entry.problem}", stacklevel=3)
        if entry.condition == "damaged":
            damaged.add(entry.name)
            problems.append(entry.problem)
    if problems:
        raise _core.CorruptError(f"{directory}: every checkpoint is damaged ({problems[0]})")
    return None


def latest(directory: PathLike) -> Path | None:
    """The newest checkpoint of a run directory that proves intact when it is read, if any."""
    path = require_local(directory, "a run's directory")
    if not path.exists():
        return None
    catalog = _core.Catalog.read(path)
    return first_intact(path, catalog, catalog.resume_order(), set())

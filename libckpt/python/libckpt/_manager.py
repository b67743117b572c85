"""Saving and resuming a training run in one directory."""

import builtins
import contextlib
import datetime
import math
import operator
import os
import warnings
import weakref
from collections.abc import Collection, Iterator, Mapping
from typing import Any, Literal, SupportsFloat, SupportsIndex

from . import _core
from ._files import PathLike, require_local, resolve
from ._generators import GlobalGenerators
from ._parts import Part, adapt, restoring
from ._results import RestoreReport, Resumed, Saved
from ._sampler import place_in_group
from ._values import Translator

Metrics = Mapping[str, SupportsFloat]
Duration = datetime.timedelta | float


def seconds_in(duration: Duration) -> int:
    if isinstance(duration, datetime.timedelta):
        duration = duration.total_seconds()
    return math.ceil(duration)


def numbers_in(metrics: Metrics | None) -> dict[str, float]:
    # A loss may still be attached to its graph.
    return {
        name: float(value.item() if hasattr(value, "item") else value)
        for name, value in (metrics or {}).items()
    }


def _close_at_last(manager: _core.Manager, process: int) -> None:
    if os.getpid() == process:
        manager.close()


def _saved(fields: dict[str, Any] | None) -> Saved | None:
    return Saved(**fields) if fields else None


def _resumed(fields: dict[str, Any]) -> Resumed:
    report = RestoreReport(**fields.pop("report"))
    return Resumed(**fields, report=report)


class Manager:
    """Saves named parts to a directory, keeps the right checkpoints, and resumes from the newest.

    A part is an object with `state_dict` and `load_state_dict`, a random number generator, a
    tensor, or a dict or list that is updated in place. `optional` names those that a checkpoint
    may lack, and `local` those that belong to one rank. Unless `rng` is off, the global generators
    are saved too. docs/python.md describes the options.
    """

    def __init__(
        self,
        directory: PathLike,
        parts: Mapping[str, object],
        *,
        keep: int = 3,
        keep_best: int = 1,
        keep_every: int = 0,
        keep_within: Duration = 0,
        metric: str | None = None,
        mode: Literal["min", "max"] = "min",
        best_only: bool = False,
        prefix: str = "checkpoint",
        format: str = "ckz",
        incremental: bool = False,
        optional: Collection[str] = (),
        local: Collection[str] = (),
        rng: bool = True,
        rank: int | None = None,
        only_rank_zero_writes: bool = True,
        threads: int = 0,
    ) -> None:
        self._parts = self._adapt(parts, optional, local, rng)
        # What cannot be stored is an error now, and not at the first save.
        _core.state_of(self._parts)
        self._warnings: list[str] = []
        self._manager = _core.Manager(
            require_local(directory, "a manager's directory"),
            # The garbage collector cannot see what the engine holds.
            [weakref.proxy(part) for part in self._parts],
            self._warnings,
            keep=keep,
            keep_best=keep_best,
            keep_every=keep_every,
            keep_within=seconds_in(keep_within),
            metric=metric or "",
            mode=mode,
            best_only=best_only,
            prefix=prefix,
            format=format,
            incremental=incremental,
            rank=place_in_group()[0] if rank is None else rank,
            only_rank_zero_writes=only_rank_zero_writes,
            threads=threads,
        )
        self._threads = threads
        weakref.finalize(self, _close_at_last, self._manager, os.getpid())

    @staticmethod
    def _adapt(
        targets: Mapping[str, object], optional: Collection[str], local: Collection[str], rng: bool
    ) -> builtins.list[Part]:
        optional, local = ({x} if isinstance(x, str) else set(x) for x in (optional, local))
        if not targets or not all(isinstance(name, str) for name in targets):
            raise ValueError("a manager needs a dict of parts by their names")
        if strangers := sorted({*optional, *local} - set(targets)):
            raise ValueError(f"there is no part called {strangers[0]!r}")
        translator = Translator()
        parts = [adapt(name, target, translator) for name, target in targets.items()]
        for part in parts:
            part.optional = part.name in optional
            part.local = part.local or part.name in local
        if rng:
            generators = Part(
                "global_rng" if "rng" in targets else "rng", GlobalGenerators(), translator
            )
            generators.optional = generators.local = True
            parts.append(generators)
        return parts

    @contextlib.contextmanager
    def _engine(self) -> Iterator[_core.Manager]:
        try:
            yield self._manager
        finally:
            while self._warnings:
                warnings.warn(self._warnings.pop(0), stacklevel=4)

    def _options(
        self,
        *,
        strict: bool = True,
        cast: bool = False,
        select: str = "",
        rename: Mapping[str, str] | None = None,
        verify_first: bool = False,
    ) -> _core.RestoreOptions:
        rules = dict(rename or {})
        return _core.RestoreOptions(strict, cast, select, rules, verify_first, self._threads)

    def resume(self, **options: Any) -> Resumed | None:
        """Restores the newest intact checkpoint, or returns None if there is none to resume.

        It takes the options of load_into(), as restore() and initialize() do.
        """
        with self._engine() as engine, restoring(self._parts):
            fields = engine.resume(self._options(**options))
        return _resumed(fields) if fields else None

    def restore(self, path: PathLike, **options: Any) -> Resumed:
        """Restores exactly this checkpoint. One of a run in this directory rewinds that run."""
        source = resolve(require_local(path, "the checkpoint"))
        with self._engine() as engine, restoring(self._parts):
            return _resumed(engine.restore(source, self._options(**options)))

    def initialize(self, path: PathLike, **options: Any) -> RestoreReport:
        """Loads only the models' weights."""
        source = resolve(require_local(path, "the checkpoint"))
        with self._engine() as engine, restoring(self._parts):
            return RestoreReport(**engine.initialize(source, self._options(**options)))

    def fresh(self) -> None:
        """Starts a new run beside what the directory holds, which stays."""
        with self._engine() as engine:
            engine.fresh()

    def save(
        self,
        step: SupportsIndex,
        metrics: Metrics | None = None,
        *,
        name: str | None = None,
        metric_pending: bool = False,
    ) -> Saved:
        """Durable on return; old checkpoints have then been collected.

        A checkpoint with a `name` is never collected. With `metric_pending`, it is kept until
        attach() brings its metric.
        """
        request = _core.SaveRequest(name or "", metric_pending)
        with self._engine() as engine:
            return Saved(**engine.save(operator.index(step), numbers_in(metrics), request))

    def save_async(
        self,
        step: SupportsIndex,
        metrics: Metrics | None = None,
        *,
        name: str | None = None,
        metric_pending: bool = False,
    ) -> None:
        """Returns once the state is copied. A failure is raised by the next save, wait or close."""
        request = _core.SaveRequest(name or "", metric_pending)
        with self._engine() as engine:
            engine.save_async(operator.index(step), numbers_in(metrics), request)

    def wait(self) -> Saved | None:
        """The result of the save in flight, if there is one."""
        with self._engine() as engine:
            return _saved(engine.wait())

    def attach(self, step: SupportsIndex, metrics: Metrics) -> Saved:
        """Adds metrics to the checkpoint of that step, without rewriting it."""
        with self._engine() as engine:
            return Saved(**engine.attach(operator.index(step), numbers_in(metrics)))

    def close(self) -> None:
        """Waits for the save in flight, and gives up the directory."""
        with self._engine() as engine:
            engine.close()

    def has_checkpoint(self) -> bool:
        return self.latest() is not None

    def latest(self) -> Saved | None:
        return _saved(self._manager.latest())

    def best(self) -> Saved | None:
        return _saved(self._manager.best())

    def list(self) -> builtins.list[Saved]:
        """The run's checkpoints, oldest first."""
        return [Saved(**fields) for fields in self._manager.list()]

    def __enter__(self) -> "Manager":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

"""A ModelCheckpoint that leaves retention to libckpt's planner."""

import itertools
import math
import os
import sys
from pathlib import Path
from typing import Any
from weakref import proxy

import lightning.pytorch as pl
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.trainer.states import TrainerFn
from torch.nn.parameter import is_lazy

from .._core import new_run_id
from .._files import local_path, require_local, resolve
from .._manager import Duration, seconds_in
from .._values import Translator
from ._io import Publication, require_plugin
from ._run import Policy, Run

_LINEAGE = "libckpt_run"


class Checkpoint(ModelCheckpoint):
    """Takes ModelCheckpoint's arguments, saves at each of its triggers, and then collects.

    It keeps the newest `keep`, the best `save_top_k` by `monitor`, the steps that are multiples of
    `keep_every`, and those younger than `keep_within`. `last` is the newest intact checkpoint.
    """

    FILE_EXTENSION = ".ckz"

    def __init__(
        self,
        *args: Any,
        keep: int = 1,
        keep_every: int = 0,
        keep_within: Duration = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        if keep < 1 or keep_every < 0 or seconds_in(keep_within) < 0:
            raise ValueError("`keep` must be at least 1, and the other rules cannot be negative")
        if self.dirpath is not None:
            require_local(self.dirpath, "`dirpath`")
        # Files are never replaced, so a name that is always the same becomes a link.
        is_fixed = self.filename and "{" not in self.filename
        self._link = (
            f"{self.filename}{self.FILE_EXTENSION}".replace(os.sep, "_") if is_fixed else ""
        )
        if is_fixed:
            self.filename = f"{self.filename}-{{epoch}}-{{step}}"
        keeps_all = self.save_top_k == -1
        self._policy = Policy(
            keep=sys.maxsize if keeps_all else keep,
            keep_best=self.save_top_k if self.monitor and not keeps_all else None,
            keep_every=keep_every,
            keep_within=seconds_in(keep_within),
            metric=self.monitor,
            mode=self.mode,
        )
        self._run: Run | None = None
        # The files that are still being written in the background.
        self._pending: set[str] = set()
        self._validated = False

    def _generate_state_key(self, **kwargs: Any) -> str:
        """The stock callback's, so that each finds the other's state."""
        return f"ModelCheckpoint{kwargs!r}"

    def _directory(self, trainer: pl.Trainer) -> Path:
        """Lightning's default without its `version_N`, which changes with each resume."""
        if self.dirpath is not None:
            return require_local(self.dirpath, "`dirpath`")
        logger = trainer.loggers[0] if trainer.loggers else None
        root = (logger and logger.save_dir) or trainer.default_root_dir
        name = str(logger.name or "") if logger else ""
        return (require_local(root, "the checkpoints") / name / "checkpoints").resolve()

    def _sharing(self, trainer: pl.Trainer) -> list["Checkpoint"]:
        """The callbacks that write to this one's directory, itself included."""
        ours = [c for c in trainer.checkpoint_callbacks if isinstance(c, Checkpoint)]
        return [c for c in ours if c._directory(trainer) == self._directory(trainer)]

    def _run_for(self, trainer: pl.Trainer) -> Run:
        if self._run is None:
            directory, sharing = self._directory(trainer), self._sharing(trainer)
            position = sharing.index(self)
            lineage = sharing[0]._run_for(trainer).lineage if position else new_run_id()
            suffix = f"-{position + 1}" if position else ""
            self._run = Run(directory, self._policy, lineage, suffix, self._link)
        return self._run

    def setup(self, trainer: pl.Trainer, pl_module: pl.LightningModule, stage: str) -> None:
        require_plugin(trainer)
        run = self._run_for(trainer)
        self.dirpath = trainer.strategy.broadcast(str(run.directory))
        run.directory = Path(self.dirpath)
        if stage == "fit" and trainer.global_step == 0:
            self._start_afresh(trainer, run)

    def _start_afresh(self, trainer: pl.Trainer, run: Run) -> None:
        """An earlier Trainer's run stays, unless this one goes on to resume it."""
        first = self._sharing(trainer)[0]
        run.lineage = new_run_id() if first is self else first._run_for(trainer).lineage
        run.adopted = set()
        self.current_score = self.best_model_score = None
        self._last_global_step_saved = 0
        self._note("", {})

    def on_train_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        super().on_train_start(trainer, pl_module)
        self._require_storable(trainer, pl_module)
        # Each rank looks for `last` by itself, before it can talk to the others.
        is_level = trainer.strategy.broadcast(trainer.global_step) == trainer.global_step
        if not trainer.strategy.reduce_boolean_decision(is_level):
            raise RuntimeError(
                f"the ranks resumed at different steps; all must share {self.dirpath}"
            )

    def _require_storable(self, trainer: Any, model: pl.LightningModule) -> None:
        """What cannot be stored is an error now, and not at the first save."""
        # Lazy weights will exist by then.
        weights = {key: value for key, value in model.state_dict().items() if not is_lazy(value)}
        parts = {"state_dict": weights, "hyper_parameters": dict(model.hparams)}
        if trainer.datamodule is not None:
            parts["datamodule"] = trainer.datamodule.state_dict()
            parts["datamodule_hyper_parameters"] = dict(trainer.datamodule.hparams)
        if not self.save_weights_only:
            parts["callbacks"] = {c.state_key: c.state_dict() for c in trainer.callbacks}
            schedulers = (config.scheduler for config in trainer.lr_scheduler_configs)
            parts["lr_schedulers"] = dict(enumerate(each.state_dict() for each in schedulers))
        Translator().tree_of(parts)

    def _find_last_checkpoints(self, trainer: pl.Trainer) -> set[str]:
        # Lightning would choose among several answers by their modification times.
        run, to_train = self._run_for(trainer), trainer.state.fn == TrainerFn.FITTING
        whole = [
            c for c in trainer.checkpoint_callbacks if not getattr(c, "save_weights_only", True)
        ]
        if to_train and whole and not any(c in whole for c in self._sharing(trainer)):
            # Only another directory has what training needs.
            return set()
        last = None if run.suffix else run.last_intact(to_train)
        return {str(last)} if last else set()

    def on_load_checkpoint(
        self, trainer: pl.Trainer, pl_module: pl.LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        run, states = self._run_for(trainer), checkpoint["callbacks"]
        if trainer.state.fn != TrainerFn.FITTING or not run.directory.exists():
            return
        ours = states.get(self.state_key, {})
        # Its key changes with its options, so the others' states are asked too.
        run.join([state[_LINEAGE] for state in (ours, *states.values()) if _LINEAGE in state])
        source = local_path(trainer.ckpt_path or "")
        if source is not None and run.holds(source := resolve(source)):
            run.adopted |= self._stock_files(trainer, states)
            if source.resolve().name == os.path.basename(ours.get("last_model_path", "")):
                self._last_global_step_saved = checkpoint["global_step"]
        self._read_directory(run, ours)

    def _stock_files(self, trainer: Any, states: dict[str, Any]) -> set[str]:
        """Those of the stock callbacks that this one replaces, unless another metric chose them."""
        taken = {c.state_key for c in trainer.callbacks if c is not self}
        paths: list[str] = []
        for key, state in states.items():
            is_ours = key not in taken and str(key).startswith("ModelCheckpoint")
            if is_ours and state.get("monitor") in (None, self.monitor):
                paths += [
                    state["best_model_path"],
                    state["last_model_path"],
                    *state["best_k_models"],
                ]
        return {os.path.basename(path) for path in paths if path.endswith(".ckpt")}

    def state_dict(self) -> dict[str, Any]:
        state = super().state_dict() | ({_LINEAGE: self._run.lineage} if self._run else {})
        # The planner would take it for a sign that the run has diverged.
        if self.current_score is not None and not math.isfinite(self.current_score):
            state["current_score"] = None
        return state

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """The directory tells more than the state: it may have moved, or gone on since."""
        self.current_score = state_dict.get("current_score")

    def _read_directory(self, run: Run, state: dict[str, Any]) -> None:
        # Until the run's first save, only the stock callback's state knows the scores.
        stock = {
            run.directory / os.path.basename(path): float(score)
            for path, score in state.get("best_k_models", {}).items()
            if os.path.basename(path) in run.adopted
        }
        newest = run.newest()
        self._note(
            str(newest or ""), {str(p): s for p, s in (run.scores() if newest else stock).items()}
        )

    def _note(self, newest: str, scores: dict[str, float]) -> None:
        """Sets the stock attributes. Among equal scores, the first is the best."""
        ranked = sorted(scores, key=scores.__getitem__, reverse=self.mode == "max")
        kept = ranked if self.save_top_k == -1 else ranked[: self.save_top_k]
        self.best_k_models = {
            path: torch.tensor(scores[path], dtype=torch.float64) for path in kept
        }
        self.last_model_path = newest
        self.best_model_path = kept[0] if kept else "" if self.monitor else newest
        if kept:
            self.best_model_score = self.best_k_models[kept[0]]
            self.kth_best_model_path, self.kth_value = kept[-1], self.best_k_models[kept[-1]]

    def on_validation_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self._validated = not trainer.sanity_checking
        super().on_validation_end(trainer, pl_module)

    def _save_topk_checkpoint(
        self, trainer: pl.Trainer, monitor_candidates: dict[str, torch.Tensor]
    ) -> None:
        super()._save_topk_checkpoint(trainer, monitor_candidates)
        # With save_top_k=0, the stock callback would save `last` only when training ends.
        self._save_last_checkpoint(trainer, monitor_candidates)

    def _save_monitor_checkpoint(
        self, trainer: pl.Trainer, monitor_candidates: dict[str, torch.Tensor]
    ) -> None:
        score = monitor_candidates.get(self.monitor or "")
        # An old score would tie with the checkpoint that earned it, and a tie goes to the later.
        is_old = (
            not self._validated and self.current_score is not None and score == self.current_score
        )
        if score is not None:
            self.current_score, self._validated = score, False
        path = self.format_checkpoint_name(monitor_candidates)
        self._save_checkpoint(trainer, path, None if score is None or is_old else float(score))

    _save_none_monitor_checkpoint = _save_monitor_checkpoint

    def _save_last_checkpoint(
        self, trainer: pl.Trainer, monitor_candidates: dict[str, torch.Tensor]
    ) -> None:
        if self.save_last and self._last_global_step_saved != trainer.global_step:
            self._save_checkpoint(trainer, self.format_checkpoint_name(monitor_candidates))

    def _free_path(self, trainer: pl.Trainer, wanted: str) -> str:
        """No checkpoint is ever replaced."""
        others = [c._pending for c in trainer.checkpoint_callbacks if isinstance(c, Checkpoint)]
        stem = wanted.removesuffix(self.FILE_EXTENSION)
        versions = (f"{stem}-v{number}{self.FILE_EXTENSION}" for number in itertools.count(1))
        free = (
            path
            for path in itertools.chain([wanted], versions)
            if not any(path in pending for pending in others) and not os.path.lexists(path)
        )
        return next(free)

    def _save_checkpoint(
        self, trainer: pl.Trainer, filepath: str, score: float | None = None
    ) -> None:
        run, step = self._run_for(trainer), trainer.global_step
        # The planner sees one directory, and a metric's name may have a slash.
        name = os.path.relpath(filepath, run.directory).replace(os.sep, "_")
        path = self._free_path(trainer, str(run.directory / name))
        # Unless a metric is logged with sync_dist, each rank has a score of its own.
        path, score = trainer.strategy.broadcast((path, score))
        metrics = {self.monitor: score} if self.monitor and score is not None else {}
        scores = {path: score} if score is not None and not math.isnan(score) else {}
        self._note(path, scores | {p: float(s) for p, s in self.best_k_models.items()})

        def publish(checkpoint: dict[str, Any]) -> None:
            try:
                run.publish(checkpoint, os.path.basename(path), step, metrics)
            finally:
                self._pending.discard(path)

        if trainer.is_global_zero:
            self._pending.add(path)
        trainer.save_checkpoint(path, self.save_weights_only, storage_options=Publication(publish))
        self._last_global_step_saved, self._last_checkpoint_saved = step, path
        if trainer.is_global_zero:
            for logger in trainer.loggers:
                logger.after_save_checkpoint(proxy(self))

    def teardown(self, trainer: pl.Trainer, pl_module: pl.LightningModule, stage: str) -> None:
        """Finishes what a kill between the last save and its removals left undone."""
        run = self._run_for(trainer)
        if stage == "fit" and trainer.is_global_zero and run.directory.exists() and run.newest():
            run.collect()
        # The other ranks may look for `last` next, and a save in the background has only now ended.
        trainer.strategy.barrier()

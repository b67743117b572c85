"""Reading and writing Lightning's checkpoints."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import lightning.pytorch as pl
import torch
from lightning.fabric.utilities.data import AttributeDict
from lightning.pytorch.core.saving import _load_state
from lightning.pytorch.plugins import TorchCheckpointIO
from lightning.pytorch.plugins.io.wrapper import _WrappingCheckpointIO
from lightning.pytorch.utilities.migration import migrate_checkpoint
from lightning_utilities.core.apply_func import apply_to_collection

from .._core import make_run_directory
from .._files import Location, PathLike, StorageOptions, local_path
from .._layout import Inert
from .._values import Translator, register
from .._whole import load, save
from ._ema import attach_averages, use_average

Loadable = TypeVar("Loadable", bound=pl.LightningModule | pl.LightningDataModule)

register(AttributeDict)


@dataclass
class Publication:
    """Passed as `storage_options`, so that it runs in whichever thread does the saving."""

    run: Callable[[dict[str, Any]], None]


class CheckpointIO(TorchCheckpointIO):
    """Saves atomically in the format of the path's extension, and loads any without unpickling."""

    def __init__(self, *, storage_options: StorageOptions = None) -> None:
        super().__init__()
        self.storage_options = storage_options

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: PathLike, storage_options: Any = None
    ) -> None:
        if isinstance(storage_options, Publication):
            storage_options.run(checkpoint)
            return
        if (file := local_path(path)) is not None:
            make_run_directory(file.parent)
        save(checkpoint, path, storage_options=storage_options or self.storage_options)

    def load_checkpoint(
        self, path: PathLike, map_location: Any = None, weights_only: bool | None = None
    ) -> dict[str, Any]:
        device = _device_of(map_location)
        checkpoint: dict[str, Any] = load(path, device=device, storage_options=self.storage_options)
        _warn_of_inert(checkpoint)
        return checkpoint


def _warn_of_inert(checkpoint: dict[str, Any]) -> None:
    """A Trainer hands all but the hyperparameters to live objects, which would not notice."""
    unused = ("hyper_parameters", "hparams_type")
    restored = {key: value for key, value in checkpoint.items() if not str(key).endswith(unused)}
    translator = Translator()
    translator.tree_of(restored).read(translator)
    translator.warn_of_unknown()


def _device_of(map_location: Any) -> Any:
    """Lightning's own functions leave tensors on the CPU."""
    return map_location if isinstance(map_location, str | torch.device) else None


def require_plugin(trainer: pl.Trainer) -> None:
    """Puts our plug-in in the place of Lightning's default one, also inside AsyncCheckpointIO."""
    holder: Any = trainer.strategy
    while isinstance(holder.checkpoint_io, _WrappingCheckpointIO):
        holder = holder.checkpoint_io
    if type(holder.checkpoint_io) is TorchCheckpointIO:
        holder._checkpoint_io = CheckpointIO()
    if not isinstance(holder.checkpoint_io, CheckpointIO):
        raise TypeError(
            "libckpt.lightning.Checkpoint needs libckpt.lightning.CheckpointIO, "
            f"not {type(holder.checkpoint_io).__name__}"
        )


def _refuse_inert(value: Inert) -> None:
    raise TypeError(
        f"the hyperparameters hold {value.module}.{value.name}; libckpt.register() it, "
        "or pass that argument yourself"
    )


def load_from_checkpoint(
    cls: type[Loadable],
    checkpoint_path: Location,
    map_location: str | torch.device | None = None,
    strict: bool | None = None,
    *,
    averaged: bool = False,
    storage_options: StorageOptions = None,
    **hyperparameters: Any,
) -> Loadable:
    """Like `cls.load_from_checkpoint`, for any format.

    The model carries the stored EMA to the EMA callback of the next Trainer. With `averaged`, its
    own weights are the EMA's instead.
    """
    checkpoint, _ = migrate_checkpoint(load(checkpoint_path, storage_options=storage_options))
    stored = checkpoint.setdefault(cls.CHECKPOINT_HYPER_PARAMS_KEY, {})
    stored.update(hyperparameters)
    apply_to_collection(stored, Inert, _refuse_inert)
    if averaged:
        use_average(checkpoint)
    kind: Any = cls
    made: Any = _load_state(kind, checkpoint, strict=strict, **hyperparameters)
    if isinstance(made, pl.LightningModule):
        attach_averages(made, checkpoint)
        made.to(map_location or made.device)
    return made  # type: ignore[no-any-return]

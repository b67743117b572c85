"""An EMA whose state is back wherever the weights are."""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import lightning.pytorch as pl

from .. import _ema

# The attribute in which a loaded model carries the stored averages, by state key.
_CARRIED = "_libckpt_averages"
_KEY = "libckpt.EMA"


def _averages_in(checkpoint: dict[str, Any]) -> dict[str, Any]:
    states = checkpoint.get("callbacks", {})
    return {key: state for key, state in states.items() if str(key).startswith(_KEY)}


def attach_averages(model: pl.LightningModule, checkpoint: dict[str, Any]) -> None:
    if averages := _averages_in(checkpoint):
        setattr(model, _CARRIED, averages)
        # Other weights have another average. This is also how spawned ranks return theirs.
        model.register_load_state_dict_post_hook(_drop_averages)  # type: ignore[no-untyped-call]


def _drop_averages(model: pl.LightningModule, *_: object) -> None:
    vars(model).pop(_CARRIED, None)


def use_average(checkpoint: dict[str, Any]) -> None:
    """Makes the stored average the stored model's weights."""
    state = _averages_in(checkpoint).get(_KEY)
    if not state or not state["updates"]:
        raise ValueError("the checkpoint holds no trained EMA")
    checkpoint["state_dict"].update(state["weights"])


class EMA(pl.Callback):
    """Averages the weights after each optimizer step, and evaluates with the average.

    Its state is in every checkpoint, weights-only ones too. Evaluating with an EMA that was neither
    trained nor restored is an error.
    """

    def __init__(self, decay: float = 0.999) -> None:
        if not 0 <= decay <= 1:
            raise ValueError("an EMA's decay is from 0 to 1")
        self.decay = decay
        self.average: _ema.EMA | None = None
        # It waits here until the model is built and on its device.
        self._stored: dict[str, Any] | None = None
        self._from_file = self._settled = False
        self._step = 0

    @property
    def state_key(self) -> str:
        return _KEY

    def setup(self, trainer: pl.Trainer, pl_module: pl.LightningModule, stage: str) -> None:
        if self.average is not None and self.average.model is not pl_module:
            self.average = None
        if self.average is None:
            self._stored = getattr(pl_module, _CARRIED, {}).get(self.state_key, self._stored)
        self._from_file = self._settled = False
        # A weights-only save calls no callback.
        connector: Any = trainer._checkpoint_connector
        stock = functools.partial(type(connector).dump_checkpoint, connector)
        connector.dump_checkpoint = functools.partial(self._dump, trainer, stock)

    def _dump(
        self, trainer: pl.Trainer, dump: Callable[..., dict[str, Any]], *args: Any, **kwargs: Any
    ) -> dict[str, Any]:
        checkpoint = dump(*args, **kwargs)
        if "callbacks" not in checkpoint:
            # With the others' record of the best, which `ckpt gc` expects beside any callback.
            kept = [self, *trainer.checkpoint_callbacks]
            checkpoint["callbacks"] = {c.state_key: c.state_dict() for c in kept}
        if self.average is not None:
            checkpoint["state_dict"].update(self.average.raw_weights)
        return checkpoint

    def state_dict(self) -> dict[str, Any]:
        return self._stored or (self.average.state_dict() if self.average else {})

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._stored, self._from_file = state_dict, True

    def _current(self, trainer: pl.Trainer, model: pl.LightningModule) -> _ema.EMA:
        if not self._settled and trainer.ckpt_path is not None and not self._from_file:
            # What it holds is the average of other weights than those that were just loaded.
            self.average = self._stored = None
            if trainer.state.fn == "fit":
                warnings.warn(
                    f"{trainer.ckpt_path} holds no EMA, so it starts afresh", stacklevel=2
                )
        self._settled = True
        if self.average is None:
            self.average = _ema.EMA(model, self.decay)
        if self._stored is not None:
            self.average.load_state_dict(self._stored | {"decay": self.decay})
            self._stored = None
        return self.average

    def on_train_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self._current(trainer, pl_module)
        self._step = trainer.global_step
        # Training leaves the carried average behind.
        _drop_averages(pl_module)

    def on_train_batch_end(
        self, trainer: pl.Trainer, pl_module: pl.LightningModule, *_: Any
    ) -> None:
        if trainer.global_step != self._step:
            self._step = trainer.global_step
            self._current(trainer, pl_module).update()

    def _swap_in(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        average = self._current(trainer, pl_module)
        # Before the first step of training, as in the sanity check, the weights are their average.
        if average.updates > 0:
            average.swap_in()
        elif trainer.state.fn != "fit":
            raise RuntimeError(
                "the EMA was neither trained nor restored in this process; "
                "pass the `ckpt_path` of a checkpoint that holds it"
            )

    def _swap_out(self, *_: Any, **__: Any) -> None:
        if self.average is not None:
            self.average.swap_out()

    on_validation_start = on_test_start = on_predict_start = _swap_in
    on_validation_end = on_test_end = on_predict_end = on_exception = _swap_out

"""libckpt for PyTorch Lightning.

Trainer(callbacks=[libckpt.lightning.Checkpoint(...)], plugins=[libckpt.lightning.CheckpointIO()])
"""

from ._callback import Checkpoint
from ._ema import EMA
from ._io import CheckpointIO, load_from_checkpoint

__all__ = ["EMA", "Checkpoint", "CheckpointIO", "load_from_checkpoint"]

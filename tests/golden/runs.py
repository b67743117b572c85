"""The parts of the golden runs: as they are before training, and what tells them apart after."""

import argparse
import random
from collections import OrderedDict

import libckpt.lightning
import lightning.pytorch as pl
import numpy as np
import torch

import libckpt


def tuned_parts():
    layers = OrderedDict(frozen=torch.nn.Linear(64, 64), head=torch.nn.Linear(64, 1))
    model = torch.nn.Sequential(layers)
    return {"model": model, "optimizer": torch.optim.AdamW(model.head.parameters())}


def tuned_state(parts):
    moments = parts["optimizer"].state_dict()["state"]
    return {"model": parts["model"].state_dict(), "moments": moments}


def every_part():
    model = torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.BatchNorm1d(2))
    optimizer = torch.optim.AdamW(model.parameters())
    return {
        "model": model,
        "optimizer": optimizer,
        "scheduler": torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5),
        "ema": libckpt.EMA(model, 0.5),
        "data": libckpt.ResumableSampler(20, batch_size=4),
        "tensor": torch.zeros(2),
        "values": {"seen": 0, "options": argparse.Namespace(warm=False)},
        "python": random.Random(),
        "numpy": np.random.default_rng(),
        "legacy": np.random.RandomState(),
        "torch": torch.Generator(),
    }


def what_comes_next(parts):
    """Uses the generators and the sampler, whose states are not ours to compare."""
    pythons, legacies = (random, parts["python"]), (np.random, parts["legacy"])
    return tuned_state(parts) | {
        "rate": (parts["optimizer"].param_groups[0]["lr"], parts["scheduler"].last_epoch),
        "ema": parts["ema"].weights | {"updates": parts["ema"].updates},
        "data": (parts["data"].epoch, list(parts["data"].indices())),
        "tensor": parts["tensor"],
        "values": parts["values"],
        "python": [generator.random() for generator in pythons],
        "numpy": int(parts["numpy"].bit_generator.random_raw()),
        "legacy": [int(generator.randint(1 << 30)) for generator in legacies],
        "torch": [torch.randint(1 << 20, (), generator=g).item() for g in (None, parts["torch"])],
    }


class Lit(pl.LightningModule):
    def __init__(self, rate=0.1):
        super().__init__()
        self.save_hyperparameters()
        self.weight = torch.nn.Parameter(torch.ones(2))

    def training_step(self, batch):
        self.log("loss", abs(self.current_epoch - 1.0))
        return (self.weight * batch).square().sum()

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), self.hparams.rate)


def fit(directory, epochs):
    """Goes on in that directory, and gives the weight and its average. Epoch 1 is the best."""
    model, ema = Lit(), libckpt.lightning.EMA(0.5)
    saving = libckpt.lightning.Checkpoint(directory, monitor="loss")
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = pl.Trainer(callbacks=[saving, ema], max_epochs=epochs, accelerator="cpu", **quiet)
    trainer.fit(model, torch.utils.data.DataLoader(torch.eye(2) + 1), ckpt_path="last")
    return model.weight, ema.average.weights["weight"]


def sharded_state():
    rows = torch.arange(15.0).reshape(5, 3)
    model = {"rows": rows, "columns": rows.bfloat16(), "whole": torch.arange(3)}
    return {"model": model, "groups": [{"betas": (0.9, 0.99)}], "step": 4}

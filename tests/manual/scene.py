"""The files and the Python names that the manual's examples take for granted."""

import functools
import runpy
import shutil
from pathlib import Path

import lightning.pytorch as pl
import torch
from burn.network import random_net
from burn.records import FIXTURES
from support.runs import write
from torch import nn

import libckpt

ROOT = Path(__file__).parents[2]
Trainer = functools.partial(
    pl.Trainer, max_epochs=6, enable_progress_bar=False, enable_model_summary=False
)


def network():
    return nn.ModuleDict({"fc": nn.Linear(1024, 256)})


class Model(pl.LightningModule):
    """Its best epoch is the second."""

    def __init__(self, lr=0.01):
        super().__init__()
        self.save_hyperparameters()
        self.model = network()

    def training_step(self, batch):
        return self.model.fc(batch).square().mean()

    def validation_step(self, batch):
        self.log("val_loss", 0.25 if self.current_epoch == 1 else 0.5)

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), self.hparams.lr)

    def train_dataloader(self):
        return torch.utils.data.DataLoader(torch.ones(2, 1024))

    val_dataloader = train_dataloader


def make_files(ckpt):
    """In the current directory."""
    runpy.run_path(ROOT / "tools/dev/demo_run.py")["main"](Path("run"))
    make_damaged_file(ckpt)
    make_lightning_files(ckpt)
    make_burn_files()
    make_changed_model()
    torch.save({"model": network()}, "model.pt")
    write(Path("keras"), {f"weights.0{epoch}-0.5.h5": "weights" for epoch in (1, 2, 3)})

    model = network()
    ema = libckpt.EMA(model, 0.9)
    with libckpt.Manager("finetune", {"model": model, "ema": ema}, metric="loss") as run:
        for step in (100, 200):
            nn.init.normal_(model.fc.weight)
            ema.update()
            run.save(step, {"loss": step})


def make_damaged_file(ckpt):
    ckpt("convert", "run/epoch-3.pt", "intact.ckz")
    stored = {
        row["path"]: row["stored_bytes"] for row in ckpt.json("inspect", "intact.ckz")["tensors"]
    }
    before_head = list(stored.values())[: list(stored).index("model/head.weight")]
    data = bytearray(Path("intact.ckz").read_bytes())
    data[sum(before_head) + stored["model/head.weight"] // 2] ^= 1
    Path("damaged.ckz").write_bytes(data)


def make_lightning_files(ckpt):
    callback = pl.callbacks.ModelCheckpoint(monitor="val_loss", save_top_k=-1)
    trainer = Trainer(callbacks=[callback])
    trainer.fit(Model())
    trainer.save_checkpoint("last.ckpt")
    ckpt("convert", callback.best_model_path, "best.ckz")


def make_burn_files():
    Path("checkpoint").mkdir()
    for part in ("model", "optim", "scheduler"):
        shutil.copy(FIXTURES / f"{part}.mpk", f"checkpoint/{part}-10.mpk")
    shutil.copy(FIXTURES / "model.mpk", "untrained.mpk")
    torch.save(random_net().state_dict(), "weights.pt")


def make_changed_model():
    torch.manual_seed(0)
    shapes = {"embed.weight": (100, 16), "fc.weight": (16, 16), "fc.bias": (16,)}
    old = {name: torch.rand(shape) for name, shape in shapes.items()}
    new = old | {
        name: old[name] + torch.rand(shapes[name]) / 50 for name in ("fc.weight", "fc.bias")
    }
    torch.save({"model": old, "config": {"lr": 0.001}}, "before.pt")
    libckpt.save(
        {"model": new | {"head.weight": torch.rand(2, 16)}, "config": {"lr": 0.0001}}, "after.ckz"
    )


def names_for(page):
    model = Model() if page.name == "lightning.md" else network()
    return {
        "libckpt": libckpt,
        "torch": torch,
        "Model": Model,
        "Trainer": Trainer,
        "model": model,
        "optimizer": torch.optim.AdamW(model.parameters()),
        "state": {"model": model.state_dict()},
        "dataset": range(3200),
        "tensor": torch.ones(3),
        "rows": 4,
        "pieces": [torch.ones(2, 128)] * 2,
        "step": 100,
        "last_step": 200,
        "loss": 0.5,
        "train": lambda batch: None,
        "train_one_step": lambda: 0.5,
        "validate": lambda: 0.5,
    }

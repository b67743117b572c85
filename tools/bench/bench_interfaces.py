"""The other ways in: pieces, slices, file objects, pipes, Lightning, the EMA and recovery."""

import ctypes
import io
import os
import subprocess
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import inputs
import libckpt.lightning
import safetensors.torch
import torch
from bench_libtorch import small_training_state
from bench_python import flattened, pretrained
from lightning.pytorch.plugins import TorchCheckpointIO
from measure import fsync, race, report_speedup, scratch
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

import libckpt

Action = Callable[[], object]


class Course:
    """Races on one state. What a contender writes goes to `out`, which is removed between turns."""

    def __init__(self, label: str, source: Path, rounds: int, directory: Path) -> None:
        self.label, self.rounds, self.pt = label, rounds, source
        self.ckz, self.out = directory / "a.ckz", directory / "out.ckz"
        self.state = torch.load(source)
        self.tensors = flattened(self.state)
        libckpt.save(self.state, self.ckz)

    def compare(self, what: str, ours: Action, peer: str, theirs: Action) -> None:
        def prepare() -> None:
            self.out.unlink(missing_ok=True)
            os.sync()
            # Or a load would get the pages that the one before it has faulted in.
            ctypes.CDLL(None).malloc_trim(0)

        seconds = race({"ours": ours, peer: theirs}, self.rounds, prepare)
        report_speedup(f"{what}, {self.label}", seconds["ours"], peer, seconds[peer], 1)

    def torch_save(self) -> None:
        torch.save(self.state, self.out)
        fsync(self.out)

    def writing_in_pieces(self) -> None:
        def add() -> None:
            with libckpt.Writer(self.out) as writer:
                for name, tensor in self.tensors.items():
                    writer.add(name, tensor)

        def append() -> None:
            with libckpt.Writer(self.out) as writer:
                for name, tensor in self.tensors.items():
                    writer.begin_tensor(name, tensor.dtype, tensor.shape)
                    for piece in torch.split(tensor.flatten(), 1_000_000):
                        writer.append(piece)

        self.compare("Writer.add", add, "torch.save + fsync", self.torch_save)
        self.compare("Writer.append", append, "torch.save + fsync", self.torch_save)

    def loading(self) -> None:
        for what, path in (("load of ckz", self.ckz), ("load of pt", self.pt)):
            self.compare(
                what, partial(libckpt.load, path), "torch.load", partial(torch.load, self.pt)
            )

    def slicing(self) -> None:
        name = max(self.tensors, key=lambda name: self.tensors[name].numel())
        paths = [self.ckz.with_name(f"flat.{end}") for end in ("ckz", "safetensors")]
        libckpt.save(self.tensors, paths[0])
        safetensors.torch.save_file(self.tensors, paths[1])

        def ours() -> object:
            with libckpt.open(paths[0]) as file:
                return file[name][100:200]

        def theirs() -> object:
            with safetensors.safe_open(paths[1], "pt") as file:
                return file.get_slice(name)[100:200].clone()

        self.compare("open and read 100 rows", ours, "safetensors", theirs)

    def file_objects(self) -> None:
        self.compare(
            "save to BytesIO",
            lambda: libckpt.save(self.state, io.BytesIO()),
            "torch.save",
            lambda: torch.save(self.state, io.BytesIO()),
        )
        ours, theirs = self.ckz.read_bytes(), self.pt.read_bytes()
        self.compare(
            "load from BytesIO",
            lambda: libckpt.load(io.BytesIO(ours)),
            "torch.load",
            lambda: torch.load(io.BytesIO(theirs)),
        )

    def lightning(self) -> None:
        ours, theirs = libckpt.lightning.CheckpointIO(), TorchCheckpointIO()

        def stock() -> None:
            theirs.save_checkpoint(self.state, self.out)
            fsync(self.out)

        saving = partial(ours.save_checkpoint, self.state, self.out)
        self.compare("CheckpointIO, save", saving, "Lightning + fsync", stock)

    def commands(self) -> None:
        def shell(line: str, source: Path) -> Action:
            words = ["sh", "-c", f'{line} "$1" && sync "$1"', source, self.out]
            return partial(subprocess.run, words, check=True, capture_output=True)

        self.compare(
            "recover", shell('ckpt recover "$0"', self.ckz), "cp + sync", shell('cp "$0"', self.pt)
        )
        ours, theirs = (
            shell('cat "$0" | ckpt convert -', self.ckz),
            shell('cat "$0" | cat >', self.pt),
        )
        self.compare("convert from a pipe", ours, "cat + sync", theirs)


def measure_ema(label: str, model: Any, rounds: int) -> None:
    ours = libckpt.EMA(model)
    average = get_ema_multi_avg_fn()  # type: ignore[no-untyped-call]
    theirs = AveragedModel(model, multi_avg_fn=average, use_buffers=True)
    seconds = race({"ours": ours.update, "theirs": lambda: theirs.update_parameters(model)}, rounds)
    report_speedup(f"EMA.update, {label}", seconds["ours"], "AveragedModel", seconds["theirs"], 1)


def run() -> None:
    for label, source, rounds in [
        ("1 GB", inputs.training_state(), 7),
        ("1 MB", small_training_state(), 31),
    ]:
        with scratch() as directory:
            course = Course(label, source, rounds, directory)
            course.writing_in_pieces()
            course.loading()
            course.slicing()
            course.file_objects()
            course.lightning()
            course.commands()
    measure_ema("DistilGPT2", pretrained("distilbert/distilgpt2", torch.float32), 11)
    layers = (torch.nn.Linear(32, 32) for _ in range(200))
    measure_ema("400 small tensors", torch.nn.Sequential(*layers), 51)

"""Inputs that nothing was tuned to, on one thread and on all."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path

import inputs
import torch
from measure import command, race, report, scratch
from safetensors.torch import load_file

State = dict[str, torch.Tensor]


def quantized(weight: torch.Tensor, dtype: torch.dtype, largest: float) -> torch.Tensor:
    """With a scale for each row, as inference engines have it."""
    scaled = weight.float() * (largest / weight.abs().amax(-1, keepdim=True).float())
    return (scaled if dtype.is_floating_point else scaled.round()).to(dtype)


def states() -> Iterator[tuple[str, State]]:
    yield "Whisper base, fp32 that holds fp16", load_file(inputs.pretrained("openai/whisper-base"))
    bert = load_file(inputs.pretrained("google-bert/bert-base-uncased"))
    yield "BERT, fp32", bert

    def changed(change: Callable[[torch.Tensor], torch.Tensor]) -> State:
        return {name: change(weight) for name, weight in bert.items() if weight.ndim == 2}

    yield "BERT, transposed views", changed(torch.t)
    yield "BERT, fp16", changed(torch.Tensor.half)
    yield "BERT, fp8", changed(lambda weight: quantized(weight, torch.float8_e4m3fn, 448))
    yield "BERT, int8", changed(lambda weight: quantized(weight, torch.int8, 127))
    yield "BERT, int64 ranks", changed(lambda weight: weight[:1024].argsort())


def speeds(raw: int, *arguments: object, prepare: Callable[[], object] = os.sync) -> str:
    seconds = race(
        {
            "one": lambda: command("ckpt", *arguments, "--threads", 1),
            "all": lambda: command("ckpt", *arguments),
        },
        rounds=3,
        before_each=prepare,
    )
    return f"{raw / seconds['one'] / 1e9:.1f} / {raw / seconds['all'] / 1e9:.1f}"


def measure(label: str, raw: int, source: Path) -> None:
    ckz = source.with_suffix(".ckz")

    def remove_output() -> None:
        ckz.unlink(missing_ok=True)
        os.sync()

    figures = {
        "convert": speeds(raw, "convert", source, ckz, prepare=remove_output),
        "verify": speeds(raw, "verify", ckz),
        "stats": speeds(raw, "inspect", ckz, "--stats"),
        "diff": speeds(raw, "diff", source, ckz),
    }
    listed = ", ".join(f"{name} {figure}" for name, figure in figures.items())
    report(f"{label}, {raw / 1e6:.0f} MB", f"size {ckz.stat().st_size / raw:.3f}, {listed}")


def run() -> None:
    print("GB/s of tensors, on one thread / on all")
    with scratch() as out:
        for label, state in states():
            torch.save(state, out / "a.pt")
            measure(label, sum(tensor.nbytes for tensor in state.values()), out / "a.pt")

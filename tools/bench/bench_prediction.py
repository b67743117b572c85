"""Sizes with prediction, within a file and from a base, on a real fine-tuning run."""

from pathlib import Path
from typing import Any

import inputs
import peers
import torch
from measure import DATA, MIB, command, empty, race, report, scratch

RUN = DATA / "fine_tuning"
BASE_STEP = 20
EMA_DECAY = 0.99


def train() -> None:
    """Mixed precision as trainers do it: the bf16 weights are rounded from an fp32 master copy."""
    RUN.mkdir(parents=True, exist_ok=True)
    steps = inputs.fine_tune(learning_rate=1e-5)
    average: dict[str, torch.Tensor] = {}
    for step in range(1, BASE_STEP + 101):
        model, optimizer = next(steps)
        master = {name: parameter.detach() for name, parameter in model.named_parameters()}
        for name, weight in master.items():
            if name not in average:
                average[name] = weight.clone()
            average[name].lerp_(weight, 1 - EMA_DECAY)
        if step - BASE_STEP in (0, 1, 100):
            rounded = {name: weight.bfloat16() for name, weight in master.items()}
            torch.save(rounded, RUN / f"bf16-{step - BASE_STEP}.pt")
    adam = optimizer.state_dict()
    torch.save({"model": rounded, "master": master, "optimizer": adam}, RUN / "mixed.pt")
    torch.save({"model": master, "optimizer": adam, "ema": average}, RUN / "averaged.pt")
    (RUN / "done").touch()


def tensors_of(name: str) -> list[torch.Tensor]:
    return peers.distinct_tensors(torch.load(RUN / f"{name}.pt", mmap=True))


def converted_size(name: str, out: Path, *options: object) -> int:
    command("ckpt", "convert", RUN / f"{name}.pt", out / "new.ckz", "--force", *options)
    return (out / "new.ckz").stat().st_size


def show(label: str, tensors: list[torch.Tensor], sizes: dict[str, int]) -> dict[str, int]:
    for peer in peers.CODECS:
        sizes[peer] = peers.run_codec(peer, tensors, 4 * MIB).size
    raw = sum(tensor.nbytes for tensor in tensors)
    report(label, ", ".join(f"{name} {size / raw:.4f}" for name, size in sizes.items()))
    return sizes


def judge(sizes: dict[str, int], peer: str, limit: float) -> None:
    share = sizes["ckz"] / sizes[peer]
    report("", f"{share:.3f} of {peer}", f"under {limit:g}", share < limit)


def within_a_file(out: Path) -> None:
    for name, label, limit in [
        ("mixed", "bf16 weights, fp32 master, Adam", 0.9),
        ("averaged", "fp32 weights, Adam, EMA", 1),
    ]:
        judge(show(label, tensors_of(name), {"ckz": converted_size(name, out)}), "ZipNN", limit)


def from_a_base(out: Path) -> None:
    base = out / "base.ckz"
    command("ckpt", "convert", RUN / "bf16-0.pt", base)
    for steps, limit in [(100, 0.5), (1, 0.1)]:
        name = f"bf16-{steps}"
        patch = out / "patch.zst"
        command("zstd", "-qqf", "--patch-from", RUN / "bf16-0.pt", RUN / f"{name}.pt", "-o", patch)
        sizes = {
            "ckz": converted_size(name, out, "--base", base),
            "ZipNN's delta": peers.zipnn_delta_size(tensors_of(name), tensors_of("bf16-0")),
            "zstd --patch-from": patch.stat().st_size,
        }
        show(f"bf16 weights, {steps} after the base", tensors_of(name), sizes)
        judge(sizes, "ZipNN", limit)
        judge(sizes, "ZipNN's delta", 1)
    frozen = converted_size("bf16-0", out, "--base", base) / (RUN / "bf16-0.pt").stat().st_size
    report("frozen tensors", f"{frozen:.3%} of their bytes", "under 0.1%", frozen < 0.001)


def time_with_base(out: Path) -> None:
    source, alone, delta = RUN / "bf16-100.pt", out / "alone.ckz", out / "delta.ckz"

    def remove_outputs() -> None:
        alone.unlink(missing_ok=True)
        delta.unlink(missing_ok=True)

    saves: dict[str, Any] = {
        "alone": lambda: command("ckpt", "convert", source, alone),
        "delta": lambda: command("ckpt", "convert", source, delta, "--base", out / "base.ckz"),
    }
    saving = race(saves, before_each=remove_outputs)
    saves["alone"]()
    loading = race(
        {
            "alone": lambda: command("ckpt", "verify", alone),
            "delta": lambda: command("ckpt", "verify", delta),
        }
    )
    for what, seconds in [("saving", saving), ("reading", loading)]:
        ratio = seconds["delta"] / seconds["alone"]
        figure = f"{ratio:.2f}x the standalone {seconds['alone'] * 1e3:.1f} ms"
        report(f"{what} against a base", figure, "at most 2x", ratio <= 2)


def run() -> None:
    peers.install()
    if not (RUN / "done").exists():
        train()
    with scratch() as out:
        within_a_file(out)
        empty(out)
        from_a_base(out)
        time_with_base(out)

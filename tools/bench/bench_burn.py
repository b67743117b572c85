"""`ckpt convert --to mpk.gz` against `gzip -6` of the same record, both ending in fsync.

gzip takes minutes on a whole checkpoint, so both get the same sample of each input: a stretch from
every tensor, in proportion to its size.
"""

import subprocess
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import inputs
import torch
from measure import command, fsync, peak_mib, race, report, report_memory, report_speedup, scratch
from safetensors.torch import load_file, save_file

SAMPLE_BYTES = 60_000_000
Tensors = dict[str, torch.Tensor]


def real_tensors() -> Iterator[tuple[str, Tensors]]:
    yield "fp32 weights", load_file(inputs.fp32_weights())
    yield "bf16 weights", load_file(inputs.bf16_weights())
    state = torch.load(inputs.training_state(), mmap=True)["optimizer"]["state"]
    yield "AdamW state", {f"{i}.{key}": state[i][key] for i in state for key in state[i]}


def sample(tensors: Tensors) -> Tensors:
    share = SAMPLE_BYTES / sum(tensor.nbytes for tensor in tensors.values())
    return {name: t.flatten()[: int(share * t.numel())].clone() for name, t in tensors.items()}


def gzip(source: Path, result: Path) -> None:
    with result.open("wb") as output:
        subprocess.run(["gzip", "-6", "-c", source], stdout=output, check=True)
    fsync(result)


def compare(what: str, tensors: Tensors) -> None:
    with scratch() as folder:
        source, plain = folder / "a.safetensors", folder / "a.mpk"
        ours, theirs = folder / "ours.mpk.gz", folder / "theirs.mpk.gz"
        save_file(sample(tensors), source)
        fsync(source)
        command("ckpt", "convert", source, plain)
        peer = race({"gzip": partial(gzip, plain, theirs)}, rounds=1)["gzip"]
        convert = partial(command, "ckpt", "convert", source, ours)
        own = race({"ckpt": convert}, before_each=partial(ours.unlink, missing_ok=True))["ckpt"]
        report_speedup(f"{what} to mpk.gz", own, "gzip -6", peer, 20)
        size = ours.stat().st_size / theirs.stat().st_size
        report(f"{what} as mpk.gz, size", f"{size:.4f} of gzip -6", "at most 1.02", size <= 1.02)


def run() -> None:
    for what, tensors in real_tensors():
        compare(what, tensors)
    with scratch() as folder:
        record = folder / "a.mpk.gz"
        for what, arguments in {
            "writing": ["convert", inputs.training_state(), record],
            "verifying": ["verify", record],
        }.items():
            report_memory(f"peak memory {what} 983 MB as mpk.gz", peak_mib("ckpt", *arguments))

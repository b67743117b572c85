"""Time and memory at one and at ten times the size. It needs 20 GB of disk."""

import json
import struct
import time
from pathlib import Path

import inputs
import numpy as np
from measure import empty, fsync, peak_mib, report, scratch
from safetensors.numpy import load_file

import libckpt


def write_one_tensor(path: Path, size: int) -> None:
    """GPT-2's embedding again and again. The codec sees no repeats that lie so far apart."""
    rows = load_file(inputs.fp32_weights())["wte.weight"].tobytes()
    entry = {"dtype": "F32", "shape": [size // 4], "data_offsets": [0, size]}
    header = json.dumps({"huge": entry}).encode()
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(header)) + header)
        for start in range(0, size, len(rows)):
            file.write(rows[: size - start])
    fsync(path)


def write_many_tensors(path: Path, count: int) -> None:
    values = np.random.default_rng(0).standard_normal((count, 16), np.float32)
    libckpt.save({f"layers.{i // 10}.part{i % 10}": row for i, row in enumerate(values)}, path)


def measure(label: str, source: Path) -> None:
    ckz = source.with_name("out.ckz")
    figures = []
    for arguments in [("convert", source, ckz), ("verify", ckz), ("inspect", ckz)]:
        start = time.perf_counter()
        mib = peak_mib("ckpt", *arguments)
        figures.append(f"{arguments[0]} {time.perf_counter() - start:.3f} s {mib:.0f} MiB")
    report(label, ", ".join(figures))


def run() -> None:
    with scratch() as out:
        for gigabytes in (1, 10):
            write_one_tensor(out / "a.safetensors", gigabytes * 10**9)
            measure(f"one tensor of {gigabytes} GB", out / "a.safetensors")
            empty(out)
        for count in (100_000, 1_000_000):
            write_many_tensors(out / "a.ckz", count)
            measure(f"{count:,} tensors", out / "a.ckz")
            empty(out)

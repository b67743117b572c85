"""Time and memory at one and at ten times the size. It needs 20 GB of disk."""

import json
import os
import resource
import struct
import time
from pathlib import Path

import inputs
import numpy as np
from measure import command, empty, peak_mib, report, scratch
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
        file.flush()
        os.fsync(file.fileno())
        # The larger one would not stay in the page cache, so neither does.
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def write_many_tensors(path: Path, count: int) -> None:
    values = np.random.default_rng(0).standard_normal((count, 16), np.float32)
    libckpt.save({f"layers.{i // 10}.part{i % 10}": row for i, row in enumerate(values)}, path)


def processor_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def time_the_disk(gigabytes: int, path: Path) -> None:
    start = time.perf_counter()
    blocks = ("bs=4096000", f"count={gigabytes * 244}", "oflag=direct", "conv=fsync", "status=none")
    command("dd", "if=/dev/zero", f"of={path}", *blocks)
    report(f"  dd writing {gigabytes} GB", f"{time.perf_counter() - start:.3f} s")


def measure(label: str, source: Path) -> None:
    ckz = source.with_name("out.ckz")
    figures = []
    for arguments in [("convert", source, ckz), ("verify", ckz), ("inspect", ckz)]:
        start, used = time.perf_counter(), processor_seconds()
        mib = peak_mib("ckpt", *arguments)
        times = f"{time.perf_counter() - start:.3f} s (processor {processor_seconds() - used:.2f})"
        figures.append(f"{arguments[0]} {times} {mib:.0f} MiB")
    report(label, ", ".join(figures))


def run() -> None:
    with scratch() as out:
        for gigabytes in (1, 10):
            write_one_tensor(out / "a.safetensors", gigabytes * 10**9)
            measure(f"one tensor of {gigabytes} GB", out / "a.safetensors")
            empty(out)
            time_the_disk(gigabytes, out / "zeros")
            empty(out)
        for count in (100_000, 1_000_000):
            write_many_tensors(out / "a.ckz", count)
            measure(f"{count:,} tensors", out / "a.ckz")
            empty(out)

"""Timing contenders side by side, and reporting figures against their targets."""

import contextlib
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

BUILD = Path(os.environ["CKPT_BUILD"])
# Inputs are kept between runs. Set CKPT_BENCH_DIR to measure another disk.
DATA = Path(os.environ.get("CKPT_BENCH_DIR", BUILD.parent / "bench"))
MIB = 1 << 20


@contextlib.contextmanager
def scratch() -> Iterator[Path]:
    DATA.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=DATA) as directory:
        yield Path(directory)


def command(*arguments: object) -> str:
    words = [str(argument) for argument in arguments]
    return subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True).stdout


def race(
    contenders: Mapping[str, Callable[[], object]],
    rounds: int = 5,
    before_each: Callable[[], object] = lambda: None,
) -> dict[str, float]:
    """Median seconds of each contender. They take turns, after one round that warms caches."""
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds + 1):
        for name, contender in contenders.items():
            before_each()
            start = time.perf_counter()
            contender()
            seconds[name].append(time.perf_counter() - start)
    return {name: statistics.median(times[1:]) for name, times in seconds.items()}


def empty(directory: Path) -> None:
    """Removes its files and lets the disk settle, so that no contender pays for another."""
    for path in directory.iterdir():
        path.unlink()
    os.sync()


def fsync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    os.fsync(descriptor)
    os.close(descriptor)


def peak_mib(*arguments: object) -> float:
    """The peak resident memory of a command."""
    return int(command(BUILD / "tools/bench/peak_memory", *arguments).split()[-1]) / 1024


def report(what: str, figure: str, target: str = "", met: bool = True) -> None:
    verdict = f"  [{'met' if met else 'MISSED'}: {target}]" if target else ""
    print(f"{what:<58} {figure}{verdict}", flush=True)


def report_speedup(what: str, ours: float, peer: str, theirs: float, target: float) -> None:
    """`ours` and `theirs` are seconds."""
    figure = f"{theirs / ours:.2f}x {peer} ({ours * 1e3:.1f} ms against {theirs * 1e3:.1f})"
    report(what, figure, f"{target:g}x", theirs / ours >= target)


def report_memory(what: str, mib: float) -> None:
    report(what, f"{mib:.0f} MiB", "under 128 MiB", mib < 128)

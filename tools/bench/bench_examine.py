"""inspect, --stats and diff, against the PyTorch scripts that give the same figures."""

import copy
import math
import shutil
import subprocess
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import inputs
import torch
from measure import command, peak_mib, race, report, report_memory, report_speedup, scratch

BITS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def leaves(tree: Any) -> Iterator[torch.Tensor]:
    if isinstance(tree, torch.Tensor):
        yield tree
    elif isinstance(tree, dict):
        for value in tree.values():
            yield from leaves(value)


def distinct_tensors(path: Path) -> list[torch.Tensor]:
    tensors = leaves(torch.load(path, mmap=True))
    return list({tensor.data_ptr(): tensor.flatten() for tensor in tensors}.values())


def widened(tensor: torch.Tensor) -> torch.Tensor:
    return tensor if tensor.dtype == torch.float64 else tensor.float()


# Both scripts map the file, skip ties and widen only to float32, which is faster than being exact.
def script_stats(path: Path) -> list[object]:
    rows: list[object] = []
    for tensor in distinct_tensors(path):
        values = widened(tensor)
        low, high = values.aminmax()
        bad = () if (high - low).isfinite() else (values.isnan().sum(), values.isinf().sum())
        spread = values.mean(), values.std(correction=0)
        rows.append(
            (bad, spread, values.count_nonzero(), values.histc(32, low.item(), high.item()))
        )
    return rows


def script_diff(first: Path, second: Path) -> list[object]:
    rows: list[object] = []
    for left, right in zip(distinct_tensors(first), distinct_tensors(second), strict=True):
        a, b = widened(left), widened(right)
        gap = (a - b).abs_()
        norm = a.dot(a).sqrt()
        ulps = (left.view(BITS[left.itemsize]) - right.view(BITS[left.itemsize])).abs_().max()
        cosine = a.dot(b) / norm / b.dot(b).sqrt()
        rows.append((gap.count_nonzero(), gap.max(), gap.dot(gap).sqrt() / norm, cosine, ulps))
    return rows


def ckpt_diff(first: Path, second: Path) -> None:
    result = subprocess.run(["ckpt", "diff", first, second], capture_output=True, check=False)
    if result.returncode != 1:
        raise RuntimeError(f"diff found no difference or failed: {result.stderr!r}")


def compare(what: str, first: Path, second: Path) -> None:
    seconds = race(
        {
            "stats": lambda: command("ckpt", "inspect", first, "--stats"),
            "stats script": lambda: script_stats(first),
            "diff": lambda: ckpt_diff(first, second),
            "diff script": lambda: script_diff(first, second),
        },
        rounds=2,
    )
    for job in ["stats", "diff"]:
        report_speedup(f"{job}, {what}", seconds[job], "PyTorch", seconds[f"{job} script"], 3)


def time_inspect(directory: Path) -> None:
    paths = {"pt": inputs.training_state()}
    for name in ["ckz", "safetensors"]:
        paths[name] = directory / f"state.{name}"
        command("ckpt", "convert", paths["pt"], paths[name])
    contenders = {name: partial(command, "ckpt", "inspect", path) for name, path in paths.items()}
    for name, seconds in race(contenders, rounds=21).items():
        report(f"inspect, 1 GB {name}", f"{seconds * 1e3:.1f} ms", "under 20 ms", seconds < 0.02)


def one_step_later(directory: Path) -> Path:
    """The training state after AdamW has followed its momentum once more."""
    state = torch.load(inputs.training_state())
    weights = list({tensor.data_ptr(): tensor for tensor in state["model"].values()}.values())
    optimizer = torch.optim.AdamW(weights, fused=True)
    optimizer.load_state_dict(state["optimizer"])
    for weight in weights:
        weight.grad = optimizer.state[weight]["exp_avg"] / 2
    optimizer.step()
    torch.save(state | {"optimizer": optimizer.state_dict(), "step": 21}, directory / "later.pt")
    return directory / "later.pt"


def time_float32(first: Path, second: Path) -> None:
    compare("1 GB of float32", first, second)
    report_memory("stats, peak memory", peak_mib("ckpt", "inspect", first, "--stats"))
    report_memory(
        "diff, peak memory",
        peak_mib("ckpt", "diff", first, second, "--atol", 1e9, "--exclude", "step"),
    )


def time_dtype(dtype: torch.dtype, megabytes: int, first: Path, second: Path) -> None:
    """Copies of the layers' weights make up the size, since optimizers keep float32."""
    paths = [second.with_name("a.pt"), second.with_name("b.pt")]
    for source, path in zip([first, second], paths, strict=True):
        weights = torch.load(source, mmap=True)["model"]
        cast = {key: value.to(dtype) for key, value in weights.items() if ".h." in key}
        size = sum(value.nbytes for value in cast.values())
        copies = range(math.ceil(megabytes * 1e6 / size))
        torch.save({i: copy.deepcopy(cast) for i in copies}, path)
    what = f"{paths[0].stat().st_size / 1e6:.0f} MB of {str(dtype).removeprefix('torch.')}"
    compare(what, paths[0], paths[1])


def time_tiny_tensors(directory: Path) -> None:
    first, second = inputs.tiny_tensors(), directory / "tiny.pt"
    shutil.copy(first, second)
    jobs: dict[str, list[object]] = {
        "inspect": ["inspect", first],
        "stats": ["inspect", first, "--stats"],
        "diff": ["diff", first, second],
    }
    for job, arguments in jobs.items():
        start = time.perf_counter()
        mib = peak_mib("ckpt", *arguments)
        seconds = time.perf_counter() - start
        report(f"{job}, 100,000 tiny tensors", f"{seconds * 1e3:.0f} ms, {mib:.0f} MiB")


def run() -> None:
    with scratch() as directory:
        time_inspect(directory)
        time_tiny_tensors(directory)
    with scratch() as directory:
        first, second = inputs.training_state(), one_step_later(directory)
        time_float32(first, second)
        time_dtype(torch.bfloat16, 1000, first, second)
        time_dtype(torch.float16, 150, first, second)
        time_dtype(torch.float8_e4m3fn, 80, first, second)
        time_dtype(torch.float64, 300, first, second)

"""inspect, --stats and diff, against the PyTorch scripts that give the same figures."""

import subprocess
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import inputs
import torch
from measure import command, peak_mib, race, report, report_memory, report_speedup, scratch

BITS = {2: torch.int16, 4: torch.int32}


def leaves(tree: Any) -> Iterator[torch.Tensor]:
    if isinstance(tree, torch.Tensor):
        yield tree
    elif isinstance(tree, dict):
        for value in tree.values():
            yield from leaves(value)


def distinct_tensors(path: Path) -> list[torch.Tensor]:
    tensors = leaves(torch.load(path, mmap=True))
    return list({tensor.data_ptr(): tensor.flatten() for tensor in tensors}.values())


# Both scripts map the file, skip ties and stay in float32, which is faster than being exact.
def script_stats(path: Path) -> list[object]:
    rows: list[object] = []
    for tensor in distinct_tensors(path):
        values = tensor.float()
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
        a, b = left.float(), right.float()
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


def compare(what: str, first: Path, second: Path, rounds: int = 3) -> None:
    seconds = race(
        {
            "stats": lambda: command("ckpt", "inspect", first, "--stats"),
            "stats script": lambda: script_stats(first),
            "diff": lambda: ckpt_diff(first, second),
            "diff script": lambda: script_diff(first, second),
        },
        rounds,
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


def time_bfloat16(first: Path, second: Path, directory: Path) -> None:
    """Copies of the weights make up 1 GB, since optimizers keep their state in float32."""
    paths = [directory / "a.pt", directory / "b.pt"]
    for source, path in zip([first, second], paths, strict=True):
        weights = torch.load(source, mmap=True)["model"]
        del weights["lm_head.weight"]
        cast = {key: value.bfloat16() for key, value in weights.items()}
        torch.save({i: {key: value.clone() for key, value in cast.items()} for i in range(6)}, path)
    compare("1 GB of bfloat16", paths[0], paths[1])


def time_tiny_tensors(directory: Path) -> None:
    first, second = inputs.tiny_tensors(), directory / "tiny.pt"
    torch.save({key: value + 1 for key, value in torch.load(first).items()}, second)
    seconds = race({"inspect": lambda: command("ckpt", "inspect", first)}, rounds=2)["inspect"]
    report("inspect, 100,000 tiny tensors", f"{seconds * 1e3:.0f} ms")
    compare("100,000 tiny tensors", first, second, rounds=1)


def run() -> None:
    with scratch() as directory:
        time_inspect(directory)
    with scratch() as directory:
        first, second = inputs.training_state(), one_step_later(directory)
        time_float32(first, second)
        time_bfloat16(first, second, directory)
        time_tiny_tensors(directory)

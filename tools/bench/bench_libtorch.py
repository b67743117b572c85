"""The C++ manager on a live LibTorch model and AdamW, beside torch::save and torch::load."""

import statistics
from pathlib import Path

import torch
from inputs import saved_once, training_state
from measure import BUILD, command, report, report_memory, report_speedup, scratch


@saved_once
def small_training_state() -> object:
    """A small network and its AdamW state after 20 steps: 1 MB."""
    torch.manual_seed(0)
    layers = [torch.nn.Linear(64, 256), torch.nn.Linear(256, 256), torch.nn.Linear(256, 8)]
    model = torch.nn.Sequential(layers[0], torch.nn.ReLU(), layers[1], torch.nn.ReLU(), layers[2])
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(20):
        inputs = torch.randn(32, 64)
        optimizer.zero_grad()
        (model(inputs) - inputs[:, :8].sin()).square().mean().backward()
        optimizer.step()
    return {"model": model.state_dict(), "optimizer": optimizer.state_dict()}


def measure_state(label: str, state: Path, rounds: int) -> None:
    with scratch() as directory:

        def figures(job: object) -> dict[str, float]:
            lines = command(BUILD / "tools/bench/libtorch", state, directory, job).splitlines()
            return {name: float(figure) for name, figure in map(str.split, lines)}

        got = figures(rounds)
        # A trainer resumes once, before its allocator has memory to reuse.
        starts = [figures("restore") | figures("torch_load") for _ in range(7)]
    first = {job: statistics.median(start[job] for start in starts) for job in starts[0]}
    report_speedup(
        f"durable save, {label}", got["save"], "torch::save + fsync", got["torch_save"], 2
    )
    report(
        "  a bare write, rename and two fsyncs of as many bytes", f"{got['publish'] * 1e3:.1f} ms"
    )
    for when, times in (("in a new process", first), ("again and again", got)):
        what = f"resume {when}, {label}"
        report_speedup(what, times["restore"], "torch::load", times["torch_load"], 3)
    ratio = got["pause"] / got["memcpy"]
    figure = (
        f"{ratio:.2f}x one memcpy ({got['pause'] * 1e3:.3f} ms against {got['memcpy'] * 1e3:.3f})"
    )
    report(f"pause of save_async, {label}", figure, "within 1.2x", ratio <= 1.2)
    report("  the first, which has no buffer to reuse", f"{got['first_pause'] * 1e3:.3f} ms")
    report_memory(f"extra memory of a save, {label}", got["save_mib"])
    report_memory(f"extra memory of a restore, {label}", got["restore_mib"])


def run() -> None:
    measure_state("1 GB", training_state(), rounds=7)
    measure_state("1 MB", small_training_state(), rounds=51)

"""Planning the collection of very many checkpoints: the whole of `ckpt gc --dry-run`."""

import functools
import shutil
from pathlib import Path

import torch
from measure import command, race, report, scratch

SMALL, LARGE = 10_000, 40_000


def training_state() -> object:
    model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Linear(4, 1))
    optimizer = torch.optim.AdamW(model.parameters())
    model(torch.ones(4)).sum().backward()
    optimizer.step()
    return {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "step": 1}


def fill(directory: Path, source: Path, count: int) -> Path:
    directory.mkdir()
    for step in range(count):
        shutil.copyfile(source, directory / f"step-{step}{source.suffix}")
    return directory


def run() -> None:
    with scratch() as directory:
        torch.save(training_state(), directory / "state.pt")
        command("ckpt", "convert", directory / "state.pt", "--to", "ckz")
        for extension in ("ckz", "pt"):
            source = directory / f"state.{extension}"
            runs = {str(n): fill(directory / f"{extension}{n}", source, n) for n in (SMALL, LARGE)}
            plan = functools.partial(command, "ckpt", "gc", "--keep", 2, "--dry-run")
            seconds = race({n: functools.partial(plan, run) for n, run in runs.items()}, rounds=3)
            small, large = seconds[str(SMALL)], seconds[str(LARGE)]
            report(f"plan {SMALL:,} {extension} files", f"{small:.2f} s", "under 1 s", small < 1)
            growth = large / small / (LARGE / SMALL)
            report(
                f"time for each of {LARGE:,}, against each of {SMALL:,}",
                f"{growth:.2f}x",
                "linear, at most 1.3x",
                growth <= 1.3,
            )

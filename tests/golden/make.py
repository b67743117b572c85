"""Writes golden files for a new format version, and the outlines of what went into them:

    cd tests && ../dev run python -m golden.make golden/v2

Those of earlier versions are never written again.
"""

import subprocess
import sys
from collections import OrderedDict
from pathlib import Path

import torch
from container.features import state
from golden.outline import outline

import libckpt

SIZE = 4500  # Just large enough to be predicted.


def every_dtype():
    dtypes = {value for value in vars(torch).values() if isinstance(value, torch.dtype)}
    noise = torch.randint(2, (16,), dtype=torch.uint8)
    plain = (dtype for dtype in sorted(dtypes, key=str) if not str(dtype).startswith("torch.q"))
    return {str(dtype): noise.clone().view(dtype) for dtype in plain}


def write_files(directory):
    trees = {
        "features.ckz": state(0, SIZE),
        "delta.ckz": state(1, SIZE),
        "dtypes.ckz": every_dtype(),
        "pieces.ckz": {"model": {"a": torch.randn(3, 5), 0: torch.arange(9)}, "step": 7},
    }
    libckpt.save(trees["features.ckz"], directory / "features.ckz", metadata={"step": 3})
    libckpt.save(trees["delta.ckz"], directory / "delta.ckz", base=directory / "features.ckz")
    libckpt.save(trees["dtypes.ckz"], directory / "dtypes.ckz")
    with libckpt.Writer(directory / "pieces.ckz") as writer:
        for key, tensor in trees["pieces.ckz"]["model"].items():
            writer.add(("model", key), tensor)
        writer.add("step", 7)
    return trees


def write_run(directory):
    """Step 1 is the base, 2 is pinned, 3 is best by a late metric, and 6 is the latest."""
    model = torch.nn.Sequential(
        OrderedDict(frozen=torch.nn.Linear(64, 64), head=torch.nn.Linear(64, 1))
    )
    optimizer = torch.optim.AdamW(model.head.parameters())
    parts = {"model": model, "optimizer": optimizer}
    options = {"keep": 6, "metric": "loss", "incremental": True, "rng": False}
    with libckpt.Manager(directory / "run", parts, **options) as run:
        for step in range(1, 7):
            model(torch.randn(64)).sum().backward()
            optimizer.step()
            run.save(step, {} if step == 3 else {"loss": 1 / step}, metric_pending=step == 3)
        run.attach(3, {"loss": 0.01})
    subprocess.run(["ckpt", "pin", f"{directory}/run@2"], check=True)
    return {"run": {"model": model.state_dict(), "moments": optimizer.state_dict()["state"]}}


def main(directory):
    directory.mkdir()
    trees = write_files(directory) | write_run(directory)
    lines = [line for name, tree in trees.items() for line in outline(tree, name)]
    (directory / "expected.txt").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))

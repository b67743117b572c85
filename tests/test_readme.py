"""The README's examples run as they stand, and the manual's links lead somewhere."""

import re
import runpy
import shlex
from pathlib import Path

import pytest
import torch

ROOT = Path(__file__).parents[1]
README = (ROOT / "README.md").read_text()
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def test_the_commands_run_on_the_demo(ckpt, tmp_path):
    runpy.run_path(ROOT / "tools/dev/demo_run.py")["main"](tmp_path / "run")
    for line in re.findall(r"^    ckpt (.*)$", README, re.MULTILINE):
        ckpt(*shlex.split(line, comments=True), cwd=tmp_path)
    left = sorted(path.name for path in (tmp_path / "run").iterdir())
    assert left == ["epoch-3.ckz", "epoch-3.pt", "epoch-4.pt"]


def test_the_trainer_goes_on_where_it_stopped(tmp_path, monkeypatch):
    [example] = re.findall(r"```python\n(.*?)```", README, re.DOTALL)
    monkeypatch.chdir(tmp_path)
    model, steps = torch.nn.Linear(2, 2), []
    names = {
        "model": model,
        "optimizer": torch.optim.AdamW(model.parameters()),
        "train_one_step": lambda: steps.append(1) or 1 / len(steps),
    }
    for last_step in (200, 400):
        exec(example, {**names, "last_step": last_step})
    assert len(steps) == 400
    left = sorted(path.name for path in (tmp_path / "run").glob("*.ckz"))
    assert left == ["checkpoint-300.ckz", "checkpoint-400.ckz"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []

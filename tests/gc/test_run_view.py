"""`ckpt inspect DIR`, and DIR@latest, DIR@best and DIR@STEP."""

import math

import pytest
import torch
from support.runs import HOUR, age, save, state, truncate


@pytest.fixture
def run(tmp_path):
    scores = {1: 0.2, 2: 0.9, 3: 0.5, 4: 0.1, 10: 0.3}
    for step, score in scores.items():
        name = f"run/model_{step}_acc={score:.4f}.pt"
        save(tmp_path, name, tree=state(math.nan if step == 4 else step))
        age(tmp_path / name, (20 - step) * HOUR)
    truncate(tmp_path / "run/model_10_acc=0.3000.pt")
    return tmp_path / "run"


def test_a_row_for_each_checkpoint(ckpt, run):
    ckpt("pin", f"{run}@3")
    lines = ckpt("inspect", run).stdout.splitlines()
    assert "ignite, 5 checkpoints" in lines[0]
    assert lines[2].endswith("acc ▂█▅▁▃")
    rows = [line.split() for line in lines[4:]]
    assert rows[1][1:3] + rows[1][5:] == ["2", "18h", "0.9", "complete", "best"]
    assert [row[-1] for row in rows[2:4]] == ["pinned", "latest"]
    assert "damaged" in rows[4]


def test_stats_name_the_last_checkpoint_before_nan(ckpt, run):
    last = "model_3_acc=0.5000.pt"
    assert f"before NaN appeared: {last}" in ckpt("inspect", run, "--stats").stdout
    assert ckpt.json("inspect", run, "--stats")["last_before_nan"] == last


@pytest.mark.parametrize(("selector", "value"), [("best", 2), ("3", 3), ("latest", math.nan)])
def test_convert_and_diff_take_a_selector(ckpt, run, tmp_path, selector, value):
    ckpt("convert", f"{run}@{selector}", tmp_path / "chosen.pt")
    weight = torch.load(tmp_path / "chosen.pt")["model"]["fc.weight"][0, 0].item()
    assert weight == pytest.approx(value, nan_ok=True)
    ckpt("diff", f"{run}/@{selector}", tmp_path / "chosen.pt")


def test_a_selector_that_fits_nothing_says_so(ckpt, tmp_path):
    assert "no usable checkpoint" in ckpt("pin", f"{tmp_path}@latest", status=2).stderr
    save(tmp_path, "step-1.pt")
    assert "step 7" in ckpt("pin", f"{tmp_path}@7", status=2).stderr
    assert "which checkpoint is best" in ckpt("pin", f"{tmp_path}@best", status=2).stderr


def test_a_name_with_an_at_sign_means_itself(ckpt, tmp_path):
    save(tmp_path, "run/step-1.pt", "run@latest")
    assert ckpt("pin", tmp_path / "run@latest").stdout.endswith("run@latest: pinned\n")


def test_names_stay_text(ckpt, tmp_path):
    save(tmp_path, "\x1b[2J-step-1.pt", "\x1b[2J-step-2.pt")
    for command in (["inspect"], ["gc", "--keep", 1]):
        assert "\\x1b[2J-step-2.pt" in ckpt(*command, tmp_path).stdout

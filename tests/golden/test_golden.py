"""What an earlier libckpt stored opens, whole, in this one."""

import shutil
from collections import OrderedDict
from pathlib import Path

import pytest
import torch
from container import plain_reader
from container.features import FEATURES
from golden.outline import outline

import libckpt

V1 = Path(__file__).parent / "v1"
FILES = ["features.ckz", "delta.ckz", "dtypes.ckz", "pieces.ckz"]


def expected(name):
    lines = (V1 / "expected.txt").read_text().splitlines()
    return [line for line in lines if line.startswith(f"{name}/")]


@pytest.fixture
def run(tmp_path):
    return shutil.copytree(V1 / "run", tmp_path / "run", symlinks=True)


@pytest.mark.parametrize("name", FILES)
def test_a_golden_file_is_intact_and_holds_what_was_saved(ckpt, name):
    ckpt("verify", V1 / name)
    assert outline(libckpt.load(V1 / name), name) == expected(name)


def test_the_golden_files_cover_every_feature():
    plain_reader.used.clear()
    for name in FILES:
        file = plain_reader.File(V1 / name)
        for blob, block in file.chunks:
            file.block(blob, block)
    assert set(plain_reader.used) >= FEATURES | {"keyed fragment"}


def test_the_golden_run_resumes(run):
    layers = OrderedDict(frozen=torch.nn.Linear(64, 64), head=torch.nn.Linear(64, 1))
    model = torch.nn.Sequential(layers)
    optimizer = torch.optim.AdamW(model.head.parameters())
    with libckpt.Manager(run, {"model": model, "optimizer": optimizer}, rng=False) as manager:
        assert manager.resume().step == 6
        assert (manager.best().step, manager.best().metrics) == (3, {"loss": 0.01})
    state = {"model": model.state_dict(), "moments": optimizer.state_dict()["state"]}
    assert outline(state, "run") == expected("run")


def test_the_golden_run_keeps_its_base_its_pin_and_its_best(ckpt, run):
    ckpt("gc", run, "--keep", 1)
    left = sorted(run.glob("*.ckz"))
    assert [path.name for path in left] == [f"checkpoint-{step}.ckz" for step in (1, 2, 3, 6)]
    ckpt("verify", *left)

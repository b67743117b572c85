"""The runs that an earlier libckpt left go on in this one."""

import subprocess

import pytest
import torch
import torch.distributed.checkpoint as dcp
from golden import runs
from golden.outline import assert_as_outlined
from libckpt.distributed import StorageReader
from support.runs import names
from support.trees import assert_same_tree

import libckpt


def test_an_incremental_run_resumes(v1):
    parts = runs.tuned_parts()
    with libckpt.Manager(v1 / "run", parts, rng=False) as manager:
        assert manager.resume().step == 6
        assert (manager.best().step, manager.best().metrics) == (3, {"loss": 0.01})
    assert_as_outlined(runs.tuned_state(parts), v1, "run")


def test_a_run_keeps_its_base_its_pin_and_its_best(ckpt, v1):
    ckpt("gc", v1 / "run", "--keep", 1)
    left = sorted((v1 / "run").glob("*.ckz"))
    assert [path.name for path in left] == [f"checkpoint-{step}.ckz" for step in (1, 2, 3, 6)]
    ckpt("verify", *left)


def test_every_kind_of_part_resumes(v1):
    parts = runs.every_part()
    with libckpt.Manager(v1 / "parts", parts) as manager:
        assert manager.resume().step == 2
    assert_as_outlined(runs.what_comes_next(parts), v1, "parts")


@pytest.mark.parametrize(("rank", "own_step"), [(0, 0), (1, 4)])
def test_a_local_part_goes_to_the_rank_that_saved_it(v1, rank, own_step):
    parts = {"weight": torch.zeros(4), "own": {"step": 0}}
    with libckpt.Manager(v1 / "eventful", parts, local="own", rng=False, rank=rank) as manager:
        assert manager.resume().path.name == "checkpoint-4-v2.ckz"
    assert (parts["weight"].tolist(), parts["own"]) == ([4] * 4, {"step": own_step})


def test_a_run_remembers_what_is_damaged_adopted_and_named(v1):
    parts = {"weight": torch.zeros(4), "own": {"step": 0}}
    with libckpt.Manager(v1 / "eventful", parts, keep=1, rng=False) as manager:
        manager.resume()
        assert (manager.best().step, manager.best().metrics) == (3, {"score": 0.5})
        manager.save(5)
    left = names(v1 / "eventful")
    assert left >= {"chosen-2.ckz", "checkpoint-3.ckz", "checkpoint-5.ckz"}
    assert not left & {"model_1.pt", "checkpoint-4-v2.ckz"}


@pytest.mark.filterwarnings("ignore:torch.distributed is disabled")
def test_a_distributed_checkpoint_loads_both_ways(ckpt, v1):
    path = libckpt.latest(v1 / "distributed")
    assert_same_tree(libckpt.load(path), runs.sharded_state())
    model = {key: torch.zeros_like(value) for key, value in runs.sharded_state()["model"].items()}
    state = {"model": model, "groups": [{"betas": (0, 0)}], "step": 0}
    dcp.load(state, storage_reader=StorageReader(path))
    assert_same_tree(state, runs.sharded_state())
    [row] = ckpt.json("inspect", v1 / "distributed")["checkpoints"]
    assert (row["step"], row["metrics"]) == (4, {"loss": 0.5})


@pytest.mark.filterwarnings(r"ignore:::(lightning|torch)")
def test_a_lightning_run_goes_on_as_an_unbroken_one(v1):
    torch.testing.assert_close(runs.fit(v1 / "lightning", 4), runs.fit(v1 / "unbroken", 4))
    assert names(v1 / "lightning") == {"epoch=1-step=4.ckz", "epoch=3-step=8.ckz"}


def test_a_libtorch_run_goes_on_as_an_unbroken_one(build_directory, v1):
    def losses(directory):
        command = [build_directory / "docs/examples/trainer", directory, "10"]
        return [float(line.split()[-1]) for line in subprocess.check_output(command).splitlines()]

    # Another CPU rounds otherwise.
    assert losses(v1 / "libtorch") == pytest.approx(losses(v1 / "unbroken")[1:], rel=1e-4)

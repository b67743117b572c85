"""The storage plug-in, with real gloo processes on loopback."""

import datetime
import os
import signal
import time

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from libckpt.distributed import StorageReader, StorageWriter
from support.trees import assert_same_tree
from torch.distributed.tensor import Replicate, Shard, distribute_tensor, init_device_mesh

import libckpt

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is disabled")

PLACEMENTS = {"rows": Shard(0), "columns": Shard(1), "uneven": Shard(0), "copies": Replicate()}


def whole(seed):
    torch.manual_seed(seed)
    model = {"rows": torch.randn(512, 300), "columns": torch.randn(6, 10).bfloat16()}
    model |= {"uneven": torch.arange(3) + seed, "copies": torch.randn(())}
    return {"model": model, "groups": [{"betas": (0.9, seed)}], "step": seed}


def sharded(seed):
    state, mesh = whole(seed), init_device_mesh("cpu", (dist.get_world_size(),))
    for name, tensor in state["model"].items():
        state["model"][name] = distribute_tensor(tensor, mesh, [PLACEMENTS[name]])
    return state


@pytest.fixture
def on_ranks(fork, tmp_path_factory):
    def run(count, function):
        meeting = f"file://{tmp_path_factory.mktemp('group')}/store"

        def main(rank):
            os.environ["GLOO_SOCKET_IFNAME"] = "lo"
            dist.init_process_group("gloo", meeting, datetime.timedelta(seconds=60), count, rank)
            function()
            dist.barrier()

        children = [fork(main, rank) for rank in range(count)]
        for child in children:
            child.join()
        return [child.exitcode for child in children]

    return run


def test_saved_on_four_ranks_and_loaded_on_fewer(ckpt, on_ranks, tmp_path):
    def save():
        dcp.save(sharded(1), storage_writer=StorageWriter(tmp_path / "step-1", step=1))
        state = sharded(2)
        saving = dcp.async_save(state, storage_writer=StorageWriter(tmp_path / "step-2", step=2))
        state["model"]["rows"].zero_()
        saving.result()

    def load():
        state = sharded(0)
        dcp.load(state, storage_reader=StorageReader(f"{tmp_path}@latest"))
        state["model"] = {name: part.full_tensor() for name, part in state["model"].items()}
        assert_same_tree(state, whole(2))

    assert on_ranks(4, save) == [0] * 4
    assert len(list((tmp_path / "step-1").glob("__*.ckz"))) == 4
    assert on_ranks(2, load) == [0] * 2
    state = whole(0)
    dcp.load(state, storage_reader=StorageReader(), checkpoint_id=tmp_path / "step-1")
    assert_same_tree(state, whole(1))
    assert_same_tree(libckpt.load(tmp_path / "step-1", select="model/rows"), state["model"]["rows"])

    listed = ckpt.json("inspect", tmp_path / "step-1")["tensors"]
    assert {tensor["path"] for tensor in listed} == {f"model/{name}" for name in PLACEMENTS}
    ckpt("verify", tmp_path / "step-1")
    ckpt("diff", tmp_path / "step-1", tmp_path / "step-2", status=1)
    ckpt("convert", tmp_path / "step-2", tmp_path / "export.pt")
    torch.testing.assert_close(torch.load(tmp_path / "export.pt"), whole(2), rtol=0, atol=0)
    ckpt("gc", tmp_path, "--keep", "1")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["export.pt", "step-2"]


@pytest.mark.parametrize("directory", ["step-1", "step-2"])
def test_a_killed_rank_leaves_the_previous_checkpoint_as_the_latest(directory, on_ranks, tmp_path):
    class Dying(dcp.DefaultSavePlanner):
        def resolve_data(self, item):
            if dist.get_rank() == 1:
                while set(tmp_path.glob("*/__0_*.ckz")) <= self.before:
                    time.sleep(0.01)
                os.kill(os.getpid(), signal.SIGKILL)
            return super().resolve_data(item)

    def save():
        dcp.save(sharded(1), storage_writer=StorageWriter(tmp_path / "step-1"))
        Dying.before = set(tmp_path.glob("*/__0_*.ckz"))
        dcp.save(sharded(2), storage_writer=StorageWriter(tmp_path / directory), planner=Dying())

    assert on_ranks(2, save) == [1, -signal.SIGKILL]
    state = whole(0)
    dcp.load(state, storage_reader=StorageReader(f"{tmp_path}@latest"))
    assert_same_tree(state, whole(1))

    dcp.save(whole(3), storage_writer=StorageWriter(tmp_path / directory))
    assert libckpt.latest(tmp_path) == tmp_path / directory
    assert len(list((tmp_path / directory).glob("*.ckz"))) == 1


def test_ddp_on_either_side_and_one_writer(on_ranks, tmp_path):
    def train():
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 2))
        libckpt.load_into(model, tmp_path / "plain.ckz")
        with libckpt.Manager(tmp_path / "run", {"model": model}) as run:
            assert (run.save(1).path is None) == (dist.get_rank() != 0)

    first, second = torch.nn.Linear(2, 2), torch.nn.Linear(2, 2)
    libckpt.save(first.state_dict(), tmp_path / "plain.ckz")
    assert on_ranks(2, train) == [0, 0]
    libckpt.Manager(tmp_path / "run", {"model": second}).resume()
    assert_same_tree(second.state_dict(), first.state_dict())


def test_values_that_would_need_unpickling_are_refused(tmp_path):
    with pytest.raises(dcp.CheckpointException, match="hook: cannot store"):
        dcp.save({"hook": print}, storage_writer=StorageWriter(tmp_path / "a"))
    assert libckpt.latest(tmp_path) is None

"""The storage plug-in, with real gloo processes on loopback."""

import enum
import os
import signal
import time

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from libckpt.distributed import StorageReader, StorageWriter
from support.runs import DAY, age, names, write
from support.trees import assert_same_tree
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.fsdp import fully_shard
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


def test_a_mesh_of_two_dimensions_with_uneven_and_empty_shards(on_ranks, tmp_path):
    torch.manual_seed(0)
    tensors = {"a": torch.randn(7, 5).bfloat16(), "b": torch.randn(1, 3, 2), "c": torch.ones(0, 4)}

    def spread(shape, placements):
        mesh = init_device_mesh("cpu", shape)
        return {name: distribute_tensor(each, mesh, placements) for name, each in tensors.items()}

    def save_and_load():
        dcp.save(spread((2, 2), [Shard(0), Shard(1)]), storage_writer=StorageWriter(tmp_path))
        expected = spread((4,), [Shard(1)])
        state = {name: torch.zeros_like(part) for name, part in expected.items()}
        dcp.load(state, storage_reader=StorageReader(tmp_path))
        assert all(torch.equal(state[name].to_local(), expected[name].to_local()) for name in state)

    assert on_ranks(4, save_and_load) == [0] * 4
    assert_same_tree(libckpt.load(tmp_path), tensors)


def test_fsdp_state_resumes_under_ddp(on_ranks, tmp_path):
    def build(seed, wrap):
        torch.manual_seed(seed)
        model = torch.nn.Sequential(torch.nn.Embedding(7, 3), torch.nn.Linear(3, 7))
        model[1].weight = model[0].weight
        model = wrap(model)
        return model, torch.optim.AdamW(model.parameters())

    def step(model, optimizer):
        model(torch.arange(7)).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()

    def save_and_load():
        mesh = init_device_mesh("cpu", (2,))
        first = build(1, lambda model: fully_shard(model, mesh=mesh))
        step(*first)
        state = dict(zip(("model", "optimizer"), get_state_dict(*first), strict=True))
        dcp.save(state, storage_writer=StorageWriter(tmp_path))

        second = build(2, torch.nn.parallel.DistributedDataParallel)
        state = dict(zip(("model", "optimizer"), get_state_dict(*second), strict=True))
        dcp.load(state, storage_reader=StorageReader(tmp_path))
        set_state_dict(
            *second, model_state_dict=state["model"], optim_state_dict=state["optimizer"]
        )
        step(*first)
        step(*second)
        expected = [parameter.full_tensor() for parameter in first[0].parameters()]
        torch.testing.assert_close(list(second[0].parameters()), expected)

    assert on_ranks(2, save_and_load) == [0, 0]


def test_ranks_that_find_different_checkpoints_load_none(on_ranks, tmp_path):
    def load():
        early = StorageReader(f"{tmp_path}@latest")
        dcp.save(whole(2), storage_writer=StorageWriter(tmp_path / "step-2"))
        reader = early if dist.get_rank() == 0 else StorageReader(f"{tmp_path}@latest")
        with pytest.raises(dcp.CheckpointException, match=r"different .*\(step-1, step-2\)"):
            dcp.load(whole(0), storage_reader=reader)

    dcp.save(whole(1), storage_writer=StorageWriter(tmp_path / "step-1"))
    assert on_ranks(2, load) == [0, 0]


def test_what_a_killed_save_left_goes_with_the_next_commit(ckpt, tmp_path):
    for name in ("__3_0123456789abcdef.ckz", ".metadata"):
        (tmp_path / f".{name}.0123456789abcdef.ckpt-tmp").touch()
    assert "never finished" in ckpt("verify", tmp_path, status=1).stderr
    dcp.save(whole(1), storage_writer=StorageWriter(tmp_path))
    assert sorted(path.name[:4] for path in tmp_path.iterdir()) == [".met", "__0_"]


class Phase(enum.Enum):
    WARM, COOL = 1, 2


def test_a_type_is_revived_once_it_is_registered(tmp_path):
    dcp.save({"phase": Phase.COOL}, storage_writer=StorageWriter(tmp_path))
    state = {"phase": Phase.WARM}
    with pytest.warns(UserWarning, match=r"Phase as libckpt\.Inert"):
        dcp.load(state, storage_reader=StorageReader(tmp_path))
    libckpt.register(Phase)
    dcp.load(state, storage_reader=StorageReader(tmp_path))
    assert state["phase"] is Phase.COOL


def test_a_target_that_is_no_plain_view_is_filled(tmp_path):
    saved = {"z": torch.tensor([1 + 2j, 3 - 4j])}
    dcp.save(saved, storage_writer=StorageWriter(tmp_path))
    state = {"z": torch.zeros(2, dtype=torch.complex64).conj()}
    dcp.load(state, storage_reader=StorageReader(tmp_path))
    assert state["z"].tolist() == saved["z"].tolist()


def test_a_sampler_shares_the_samples_among_the_ranks(on_ranks):
    def draw():
        rank = dist.get_rank()
        shared = libckpt.ResumableSampler(8, 2, shuffle=False)
        assert list(shared.indices()) == [[rank, rank + 2], [rank + 4, rank + 6]]
        assert len(libckpt.ResumableSampler(8, 2, world_size=1)) == 4

    assert on_ranks(2, draw) == [0, 0]


@pytest.mark.filterwarnings("ignore:torch.distributed is disabled")
def test_gc_keeps_the_best_and_clears_what_a_kill_left(ckpt, tmp_path):
    for step, loss in {1: 0.5, 2: 0.1, 3: 0.4, 5: 0.3}.items():
        writer = StorageWriter(tmp_path / f"step-{step}", step=step, metrics={"val_loss": loss})
        dcp.save({"w": torch.ones(2)}, storage_writer=writer)
    write(tmp_path, {"step-4/.__0_0123456789abcdef.ckz.0123456789abcdef.ckpt-tmp": "part"})
    age(tmp_path / "step-4", 2 * DAY)
    ckpt("gc", tmp_path, "--keep", 1)
    assert names(tmp_path) == {"step-2", "step-5"}

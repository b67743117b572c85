"""The manager as Python sees it. tests/manager covers the engine's own rules."""

import dataclasses
import enum
import gc
import multiprocessing
import random
import signal
import subprocess
import sys
import time
import weakref
from argparse import Namespace
from collections import Counter, deque

import numpy as np
import pytest
import torch
from support.parts import Keeper
from support.trees import assert_same_tree

import libckpt


def files_in(directory):
    return sorted(path.name for path in directory.glob("*.ckz"))


def test_keeps_the_newest_and_the_best_across_restarts(tmp_path):
    model, progress = torch.nn.Linear(2, 2), {"seen": []}
    for losses in ([0.5, 0.1, 0.4], [0.3, 0.2]):
        parts = {"model": model, "progress": progress}
        with libckpt.Manager(tmp_path, parts, keep=2, metric="loss") as run:
            resumed = run.resume()
            for step, loss in enumerate(losses, resumed.step + 1 if resumed else 1):
                progress["seen"].append(step)
                assert run.save(step, {"loss": torch.tensor(loss)}).is_best == (step <= 2)
        progress["seen"] = []
    assert (resumed.step, resumed.path.name) == (3, "checkpoint-3.ckz")
    assert resumed.metrics == {"loss": pytest.approx(0.4)}
    assert [saved.step for saved in run.list()] == [2, 4, 5]
    assert (run.best().step, run.latest().step, run.has_checkpoint()) == (2, 5, True)
    assert libckpt.load(f"{tmp_path}@latest", select="progress/seen") == [1, 2, 3, 4, 5]
    libckpt.load_into({"model": model}, run.best().path)


def test_a_background_save_holds_the_state_as_it_was(tmp_path):
    weights = torch.ones(1000)
    with libckpt.Manager(tmp_path, {"weights": weights}, metric="loss") as run:
        run.save_async(1, metric_pending=True)
        weights.zero_()
        assert run.wait().step == 1
        assert run.wait() is None
        assert run.attach(1, {"loss": 1}).is_best
        assert run.save(2, name="final.pt").path == tmp_path / "final.pt"
        run.restore(tmp_path / "checkpoint-1.ckz")
    assert weights.sum() == 1000


def test_a_background_save_is_finished_at_exit(tmp_path):
    script = "import libckpt; run = libckpt.Manager('.', {'a': [b'x' * 10**7]}); run.save_async(1)"
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert libckpt.latest(tmp_path) == tmp_path / "checkpoint-1.ckz"


def test_a_manager_in_a_cycle_is_collected_and_frees_the_directory(tmp_path):
    model = torch.nn.Linear(1, 1)
    model.run = libckpt.Manager(tmp_path, {"model": model})
    model.run.save(1)
    other = libckpt.Manager(tmp_path, {"model": torch.nn.Linear(1, 1)})
    other.resume()
    with pytest.raises(OSError, match="another writer"):
        other.save(2)
    gone, model = weakref.ref(model), None
    gc.collect()
    assert gone() is None
    assert other.save(2).path.exists()


def test_mistakes_are_errors_at_start_up(tmp_path):
    with pytest.raises(TypeError, match=r"^config/hook: cannot store"):
        libckpt.Manager(tmp_path, {"config": {"hook": print}})
    with pytest.raises(TypeError, match=r"^epoch: .* put it in a dict"):
        libckpt.Manager(tmp_path, {"epoch": 0})
    for option in ({"mode": "lowest"}, {"keep": -1}, {"keep": 0}, {"optional": ["other"]}):
        with pytest.raises(ValueError, match=r"lowest|keep|other"):
            libckpt.Manager(tmp_path, {"a": {}}, **option)


def test_damage_optional_parts_and_ranks(tmp_path):
    class Phase(enum.Enum):
        WARM = 1
        COLD = 2

    state = {"phase": Phase.WARM}
    with libckpt.Manager(tmp_path, {"state": state}) as run:
        run.save(1)
        newest = run.save(2).path
    newest.write_bytes(newest.read_bytes()[:-9])
    state["phase"], drawn = Phase.COLD, random.getstate()
    random.random()
    other = libckpt.Manager(tmp_path, {"state": state, "new": [0]}, optional=["new"], rank=1)
    with pytest.warns(UserWarning, match="damaged"):
        resumed = other.resume()
    assert (resumed.step, list(resumed.damaged), state["phase"]) == (1, [newest], Phase.WARM)
    assert resumed.report.skipped == ["new", "rng"]
    assert random.getstate() != drawn
    assert other.save(3).path is None


def test_scalar_tensors_in_a_dict_are_restored_in_place(tmp_path):
    alpha, count = torch.nn.Parameter(torch.tensor(1.0)), torch.tensor(2)
    progress = {"count": count, "losses": []}
    parts = {"alpha": {"log": alpha}, "progress": progress, "optimizer": torch.optim.Adam([alpha])}
    with libckpt.Manager(tmp_path, parts) as run:
        progress["losses"].append(torch.tensor(0.5))
        run.save(1)
        alpha.data.zero_(), count.zero_(), progress["losses"].clear()
        assert run.resume().report.notes == []
    assert (alpha, count, progress["losses"]) == (1, 2, [0.5])


def test_containers_hold_what_was_saved_and_no_more(tmp_path):
    saved = {"seen": {1}, "counts": Counter(a=5), "recent": deque([1], 2), "to do": {"b": 2}}
    with libckpt.Manager(tmp_path, {"progress": saved}) as run:
        run.save(1)
    live = {"seen": {2}, "counts": Counter(a=1), "recent": deque([0], 2), "to do": {"a": 1, "b": 2}}
    with libckpt.Manager(tmp_path, {"progress": dict(live)}) as run:
        run.resume()
    assert live == saved


def test_namespaces_and_dataclasses_are_filled_in_place(tmp_path):
    @dataclasses.dataclass
    class Progress:
        epoch: int
        mean: torch.Tensor

    saved = {"progress": Progress(3, torch.ones(2)), "more": {"flags": Namespace(rate=0.1)}}
    with libckpt.Manager(tmp_path, saved) as run:
        run.save(1)
    mean, flags = torch.zeros(2), Namespace(rate=1, added=True)
    progress = Progress(0, mean)
    libckpt.Manager(tmp_path, {"progress": progress, "more": {"flags": flags}}).resume()
    assert (progress.epoch, mean.tolist()) == (3, [1, 1])
    assert progress.mean is mean
    assert flags == Namespace(rate=0.1, added=True)


def test_tensors_that_grow_are_resumed(tmp_path):
    def parts(length):
        queue = Keeper({"items": torch.arange(length + 1.0)})
        return {"queue": queue, "log": {"losses": torch.ones(length), "mean": torch.ones(2)}}

    with libckpt.Manager(tmp_path, parts(3)) as run:
        run.save(1)
    live = parts(0)
    libckpt.Manager(tmp_path, live).resume()
    assert live["queue"].state["items"].tolist() == [0, 1, 2, 3]
    assert live["log"]["losses"].tolist() == [1, 1, 1]


@pytest.mark.filterwarnings("ignore:.*reduce_range", "ignore::DeprecationWarning")
def test_quantization_aware_training_is_resumed(tmp_path):
    def prepared():
        model = torch.nn.Sequential(torch.nn.Linear(4, 3))
        model.qconfig = torch.ao.quantization.get_default_qat_qconfig("x86")
        return torch.ao.quantization.prepare_qat(model)

    trained, fresh = prepared(), prepared()
    average, restored = libckpt.EMA(trained), libckpt.EMA(fresh)
    trained(torch.randn(5, 4))
    average.update()
    with libckpt.Manager(tmp_path, {"model": trained, "ema": average}) as run:
        run.save(1)
    libckpt.Manager(tmp_path, {"ema": restored, "model": fresh}).resume()
    assert_same_tree(fresh.state_dict(), trained.state_dict())
    assert_same_tree(restored.state_dict(), average.state_dict())


@pytest.mark.parametrize("wrap", [lambda model: model, lambda model: Keeper(model.state_dict())])
def test_a_models_own_tensors_keep_their_shapes(wrap, tmp_path):
    small, large = (wrap(torch.nn.BatchNorm1d(size, affine=False)) for size in (2, 3))
    with libckpt.Manager(tmp_path, {"model": small}) as run:
        run.save(1)
    with pytest.raises(ValueError, match="wrong shape of model/running_mean"):
        libckpt.Manager(tmp_path, {"model": large}).resume()


@pytest.mark.parametrize(
    "kind", [torch.nn.Buffer, torch.nn.Parameter, lambda mask: torch.nn.Parameter(mask, False)]
)
def test_an_ema_keeps_a_masks_infinities(kind):
    model = torch.nn.Module()
    model.mask = kind(torch.tensor([0, -torch.inf]))
    ema = libckpt.EMA(model, decay=0.5)
    for value in (1, 2):
        model.mask.data[0] = value
        ema.update()
    assert ema.weights["mask"].tolist() == [1.5, -torch.inf]
    model.mask.data[1] = 3
    ema.update()
    assert ema.weights["mask"].tolist() == [1.75, 3]


def test_generators_as_parts(tmp_path):
    ours, numpy, pytorch = random.Random(), np.random.default_rng(), torch.Generator()
    with libckpt.Manager(tmp_path, {"a": ours, "rng": numpy, "c": pytorch}) as run:
        run.save(1)
        draws = []
        for _ in range(2):
            draws.append((ours.random(), numpy.random(), torch.rand((), generator=pytorch).item()))
            run.resume()
    assert draws[0] == draws[1]


def test_incremental(tmp_path):
    model = torch.nn.Linear(300, 300)
    with libckpt.Manager(tmp_path, {"model": model}, keep=2, incremental=True) as run:
        for step in range(1, 6):
            model.bias.data += 1
            last = run.save(step).path
    assert files_in(tmp_path) == [f"checkpoint-{step}.ckz" for step in (1, 4, 5)]
    assert last.stat().st_size < model.weight.nbytes / 10
    assert_same_tree(libckpt.load(last, select="model"), model.state_dict())


def test_an_ema_that_is_swapped_in_is_saved_under_its_own_name(tmp_path):
    model = torch.nn.Linear(2, 2).bfloat16()
    ema = libckpt.EMA(model, decay=0.5)
    with pytest.raises(RuntimeError, match="neither trained nor restored"):
        ema.swap_in()
    for value in (1, 2):
        model.weight.data.fill_(value)
        ema.update()
    with libckpt.Manager(tmp_path, {"model": model, "ema": ema}) as run, ema.swapped_in():
        assert model.weight[0, 0] == 1.5
        stored = libckpt.load(run.save(1).path)
    assert model.weight[0, 0] == stored["model"]["weight"][0, 0] == 2
    assert_same_tree(stored["ema"]["weights"]["weight"], torch.full((2, 2), 1.5))

    alone = libckpt.EMA(torch.nn.DataParallel(torch.nn.Linear(2, 2)))
    libckpt.Manager(tmp_path, {"ema": alone}).resume()
    with alone.swapped_in():
        assert alone.model.module.weight[0, 0] == 1.5


def test_ranks_share_each_epoch():
    samplers = [libckpt.ResumableSampler(11, 2, rank=rank, world_size=3) for rank in range(3)]
    epochs = [[list(sampler.indices()) for sampler in samplers] for _ in range(2)]
    assert epochs[0] != epochs[1]
    for ranks in epochs:
        assert [[len(batch) for batch in rank] for rank in ranks] == [[2, 2]] * 3
        assert {index for rank in ranks for batch in rank for index in batch} == set(range(11))
    assert len(libckpt.ResumableSampler(11, 2, drop_last=True)) == 5
    with pytest.raises(TypeError, match="reads ahead"):
        list(torch.utils.data.DataLoader(range(11), batch_sampler=samplers[0]))


class Noisy(torch.utils.data.Dataset):
    def __getitem__(self, index):
        return torch.randn(4) + index + random.random() + np.random.rand()


def train(directory, workers, saving):
    random.seed(0)
    np.random.seed(0)
    torch.manual_seed(0)
    layers = torch.nn.Linear(4, 64), torch.nn.BatchNorm1d(64), torch.nn.Dropout()
    model = torch.nn.Sequential(*layers, torch.nn.Linear(64, 1))
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
    ema, sampler = libckpt.EMA(model, 0.9), libckpt.ResumableSampler(38, batch_size=4)
    parts = {
        "model": model,
        "optimizer": optimizer,
        "schedule": schedule,
        "ema": ema,
        "data": sampler,
    }
    with libckpt.Manager(directory, parts, keep=2, metric="loss") as run:
        resumed = run.resume()
        step = resumed.step if resumed else 0
        while sampler.epoch < 3:
            for batch in sampler.batches(Noisy(), num_workers=workers):
                loss = (model(batch) - random.random() - np.random.rand()).square().mean()
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                ema.update()
                step += 1
                saving.release()
                (run.save if step % 2 else run.save_async)(step, {"loss": loss})
            schedule.step()
        run.save(step + 1)


@pytest.mark.parametrize("workers", [0, 2])
def test_a_killed_trainer_resumes_bit_for_bit(workers, fork, tmp_path):
    # Its first use imports much, which the children need not repeat.
    torch.optim.AdamW([torch.zeros(1)])
    context, moments = multiprocessing.get_context("fork"), random.Random(workers)
    fork(train, tmp_path / "unbroken", workers, context.Semaphore(0)).join()
    for _ in range(5):
        saving = context.Semaphore(0)
        child = fork(train, tmp_path / "killed", workers, saving)
        for _ in range(moments.randint(2, 4)):
            assert saving.acquire(timeout=60)
        time.sleep(moments.random() * 0.003)
        child.kill()
        child.join()
        assert child.exitcode == -signal.SIGKILL
    fork(train, tmp_path / "killed", workers, context.Semaphore(0)).join()

    unbroken, killed = tmp_path / "unbroken", tmp_path / "killed"
    assert_same_tree(libckpt.load(killed / "checkpoint-31.ckz"), libckpt.load(f"{unbroken}@latest"))
    assert sorted(p.name for p in killed.iterdir()) == sorted(p.name for p in unbroken.iterdir())
    assert len(files_in(killed)) <= 3

"""Directories that people's own training scripts write."""

import math
import re
import subprocess

import pytest
import torch
from support.runs import DAY, age, flip_weight, names, reasons, removed, save, state, truncate

HALVES = {
    "model": state()["model"],
    "optimizer": {**state()["optimizer"], "state": {0: {"exp_avg": torch.ones(8, 8)}}},
    "scheduler": {"last_epoch": 1, "_last_lr": [0.1]},
}


def files(*steps, halves=HALVES):
    return {f"{half}-{step}.pt" for half in halves for step in steps}


@pytest.fixture
def split(tmp_path):
    for half, tree in HALVES.items():
        save(tmp_path, *files(1, 2, 3, halves=[half]), tree=tree)
    age(tmp_path, 2 * DAY)
    return tmp_path


def test_files_of_one_step_are_collected_in_step(ckpt, split):
    ckpt("gc", split, "--keep", 1)
    assert names(split) == files(3)
    assert ckpt.json("inspect", split)["latest"] != "optimizer-3.pt"


def diverge(path):
    moments = {0: {"exp_avg": torch.full((8, 8), math.nan)}}
    torch.save({**HALVES["optimizer"], "state": moments}, path)


@pytest.mark.parametrize(
    ("half", "harm"),
    [
        *((half, lambda path: path.unlink()) for half in HALVES),
        ("model", flip_weight),
        ("optimizer", flip_weight),
        ("optimizer", truncate),
        ("optimizer", diverge),
    ],
)
def test_a_whole_set_survives_when_the_newest_lacks_a_file(ckpt, split, half, harm):
    harm(split / f"{half}-3.pt")
    before = names(split)
    assert "resumes training together with" in ckpt("gc", split, "--keep", 1).stdout
    assert before - names(split) == files(1)
    assert not removed(ckpt.json("gc", split, "--keep", 1))


def test_the_surviving_set_is_verified(ckpt, split):
    (split / "optimizer-3.pt").unlink()
    flip_weight(split / "model-2.pt")
    ckpt("gc", split, "--keep", 1)
    assert names(split) >= files(1)


def test_a_generator_stays_with_its_discriminator(ckpt, tmp_path):
    save(tmp_path, "G_100.pth", "D_100.pth", "G_200.pth", "D_200.pth", "G_300.pth")
    ckpt("gc", tmp_path, "--keep", 1)
    assert names(tmp_path) == {"G_200.pth", "D_200.pth", "G_300.pth"}


def test_collection_goes_on_after_moving_to_fewer_ranks(ckpt, tmp_path):
    for step, ranks in enumerate([4, 4, 2, 2, 2, 2, 1]):
        save(tmp_path, *(f"step-{step}-rank-{rank}.pt" for rank in range(ranks)))
    gone = removed(ckpt.json("gc", tmp_path, "--keep", 1))
    assert gone == {f"step-{step}-rank-0.pt" for step in (0, 2, 3)}
    again = ckpt.json("gc", tmp_path, "--keep", 1)
    assert not removed(again)
    assert reasons(again)["step-5-rank-0.pt"] == "latest"


def bytes_read_by(*command):
    """A shell's count includes that of the children that it has waited for."""
    script = '"$@" > /dev/null && cat /proc/$$/io'
    output = subprocess.check_output(["sh", "-c", script, "sh", *map(str, command)], text=True)
    return int(re.search(r"rchar: (\d+)", output)[1])


def test_a_constant_mask_of_infinities_costs_no_reading(tmp_path):
    tree = state(mask=torch.tensor([-math.inf, 0]), bulk=torch.ones(1 << 20))
    save(tmp_path, *(f"step-{step}.pt" for step in range(10)), tree=tree)
    size = (tmp_path / "step-9.pt").stat().st_size
    assert size < bytes_read_by("ckpt", "gc", tmp_path, "--keep", 1) < 3 * size
    assert names(tmp_path) == {"step-9.pt"}


def test_a_healthy_one_is_found_between_two_that_overflowed(ckpt, tmp_path):
    for step, value in enumerate([math.inf, 1, math.inf, math.inf]):
        save(tmp_path, f"step-{step}.pt", tree=state(value, mask=torch.tensor([-math.inf])))
    ckpt("gc", tmp_path, "--keep", 1)
    assert names(tmp_path) == {"step-1.pt", "step-3.pt"}


@pytest.mark.parametrize(
    ("template", "best"),
    [("epoch{}-val_loss={:.2f}.pt", 1), ("model_epoch_{}_acc_{:.4f}.pt", 2)],
)
def test_a_loss_or_an_accuracy_in_the_name_needs_no_mode(ckpt, tmp_path, template, best):
    saved = [template.format(*pair) for pair in enumerate([0.5, 0.1, 0.9, 0.4])]
    save(tmp_path, *saved)
    ckpt("gc", tmp_path, "--keep", 1)
    assert names(tmp_path) == {saved[best], saved[3]}


@pytest.mark.parametrize(
    ("template", "numbers", "stores_step", "counts"),
    [
        ("model_{}_{}.pt", [(1, 500), (2, 1000), (3, 1500)], False, True),
        ("model_epoch{}_{}.pt", [(1, 500), (2, 1000), (3, 1500)], False, True),
        ("model_{}_{}.pt", [(0, 300), (0, 600), (1, 900)], True, True),
        ("model_{}_{}.pt", [(128, 256), (256, 512), (512, 1024)], False, False),
        ("model_{}_{}.pt", [(100, 0), (100, 1), (200, 0), (200, 1)], False, False),
        ("model_{}_{}.pt", [(1, 100), (1, 200), (2, 100), (2, 200)], True, False),
    ],
    ids=["epochs", "labelled", "stored", "sizes", "ranks", "seeds"],
)
def test_two_numbers_count_if_they_are_epoch_and_step(
    ckpt, tmp_path, template, numbers, stores_step, counts
):
    saved = [template.format(*pair) for pair in numbers]
    for name, (_, step) in zip(saved, numbers, strict=True):
        save(tmp_path, name, tree=state(step=step) if stores_step else state())
    ckpt("gc", tmp_path, "--keep", 1)
    assert names(tmp_path) == set(saved[-1:] if counts else saved)


def test_numbered_data_is_not_taken_for_checkpoints(ckpt, tmp_path):
    save(tmp_path, "1.pt", "2.pt")
    save(tmp_path, "preds_1.pt", "preds_2.pt", tree={"logits": torch.ones(4, 4)})
    save(tmp_path / "latents", "00001.pt", "00002.pt", tree=torch.ones(4, 4))
    assert removed(ckpt.json("gc", tmp_path, "--keep", 1, "--recursive")) == {"1.pt"}

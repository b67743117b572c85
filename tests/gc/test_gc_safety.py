"""What `ckpt gc` must never remove, whatever the flags."""

import fcntl
import math
import os
import subprocess

import pytest
import torch
from support.runs import (
    DAY,
    HOUR,
    age,
    flip_weight,
    names,
    reasons,
    save,
    state,
    truncate,
    write,
)


def steps(*numbers):
    return {f"step-{number}.pt" for number in numbers}


def save_steps(directory, *numbers, tree=None):
    save(directory, *(f"step-{number}.pt" for number in numbers), tree=tree)


@pytest.mark.parametrize("damage", [truncate, flip_weight])
def test_a_damaged_checkpoint_gives_its_slot_to_the_next(ckpt, tmp_path, damage):
    save_steps(tmp_path, 1, 2, 3, 4)
    damage(tmp_path / "step-4.pt")
    age(tmp_path, 2 * DAY)
    assert reasons(ckpt.json("gc", tmp_path, "--keep", 2))["step-4.pt"].startswith("damaged")
    assert names(tmp_path) == steps(2, 3, 4)


def test_a_damaged_checkpoint_goes_after_a_day_once_a_later_one_is_intact(ckpt, tmp_path):
    save_steps(tmp_path, 1, 2, 3)
    for step, seconds in [(1, DAY + HOUR), (2, DAY - HOUR)]:
        truncate(tmp_path / f"step-{step}.pt")
        age(tmp_path / f"step-{step}.pt", seconds)
    ckpt("gc", tmp_path, "--keep", 5)
    assert names(tmp_path) == steps(2, 3)


@pytest.mark.parametrize("damage", [truncate, flip_weight])
def test_nothing_is_removed_if_nothing_is_intact(ckpt, tmp_path, damage):
    save_steps(tmp_path, 1, 2, 3)
    for path in tmp_path.iterdir():
        damage(path)
    age(tmp_path, 2 * DAY)
    assert "no checkpoint is intact" in ckpt("gc", tmp_path, "--keep", 1, status=2).stderr
    assert names(tmp_path) == steps(1, 2, 3)


def test_a_damaged_best_gives_way_to_the_next_best(ckpt, tmp_path):
    for step in (1, 2, 3, 4):
        save_steps(tmp_path, step, tree=state(loss=float(step)))
    flip_weight(tmp_path / "step-1.pt")
    age(tmp_path, 2 * DAY)
    ckpt("gc", tmp_path, "--keep", 1, "--metric", "loss", "--mode", "min")
    assert names(tmp_path) == steps(2, 4)


def test_one_that_can_resume_outlives_newer_weights(ckpt, tmp_path):
    save_steps(tmp_path, 1, 2)
    save_steps(tmp_path, 3, 4, 5, tree=state(resumable=False))
    assert reasons(ckpt.json("gc", tmp_path, "--keep", 2))["step-2.pt"] == "can resume training"
    assert names(tmp_path) == steps(2, 4, 5)


@pytest.mark.parametrize("value", [math.nan, math.inf])
def test_a_diverged_run_keeps_its_last_healthy_state(ckpt, tmp_path, value):
    mask = {"mask": torch.tensor([-math.inf, 0])}
    save_steps(tmp_path, 50, 100, tree=state(**mask))
    save_steps(tmp_path, 200, 300, tree=state(value, **mask))
    assert "NaN" in reasons(ckpt.json("gc", tmp_path, "--keep", 1))["step-100.pt"]
    assert names(tmp_path) == steps(100, 300)


def test_a_rewound_run_keeps_the_newest_by_step_and_by_time(ckpt, tmp_path):
    for hours, step in enumerate([300, 200, 100, 700, 600, 500], start=1):
        save_steps(tmp_path, step)
        age(tmp_path / f"step-{step}.pt", hours * HOUR)
    assert "step order and time order disagree" in ckpt("gc", tmp_path, "--keep", 2).stderr
    assert names(tmp_path) == steps(200, 300, 600, 700)


def test_reversed_times_never_cost_the_highest_steps(ckpt, tmp_path):
    for step in (1, 2, 3, 4, 5):
        save_steps(tmp_path, step)
        age(tmp_path / f"step-{step}.pt", step * HOUR)
    ckpt("gc", tmp_path, "--keep", 2)
    assert names(tmp_path) == steps(1, 4, 5)


def test_unknown_files_are_left_alone(ckpt, tmp_path):
    text = "this is not a checkpoint at all"
    unknown = dict.fromkeys(["step-1.pt", "log-1.txt", "log-2.txt", "step-9.pt", ".x-1.pt"], text)
    unknown |= {"eval-1.json": '{"accuracy": 0.5}', "eval-2.json": '{"accuracy": 0.6}'}
    unknown |= {"tokens_1.bin": text, "tokens_2.bin": text, "step-0.pt.tmp": text}
    write(tmp_path, unknown)
    save_steps(tmp_path, 2, 3)
    os.mkfifo(tmp_path / "step-4.pt")
    age(tmp_path, 2 * DAY)
    ckpt("gc", tmp_path, "--keep", 1, timeout=60)
    assert names(tmp_path) == {*unknown, *steps(3, 4)}


def test_links_keep_their_targets_and_are_never_followed_out(ckpt, tmp_path):
    run, outside = tmp_path / "run", tmp_path / "outside"
    save_steps(run, 1, 2, 3, 4)
    save_steps(outside, 1, 2)
    (run / "good").symlink_to("step-1.pt")
    (run / "before-the-move").symlink_to("/no/longer/here/step-2.pt")
    (run / "step-0.pt").symlink_to(outside / "step-1.pt")
    (run / "step-9.pt").symlink_to(outside / "step-2.pt")
    (run / "checkpoints").symlink_to(outside)
    (run / "loop").symlink_to("loop")
    before = names(run)
    ckpt("gc", run, "--keep", 1, "--recursive")
    assert before - names(run) == steps(3)
    assert names(outside) == steps(1, 2)


def test_links_within_a_directory_are_removed_but_not_followed(ckpt, tmp_path):
    run = tmp_path / "run"
    save(tmp_path, "outside/model.pt", *(f"run/snap_{n}/model.pt" for n in (1, 2, 3)))
    (run / "snap_1/data").symlink_to(tmp_path / "outside")
    (run / "snap_3/frozen.pt").symlink_to("../snap_2/model.pt")
    ckpt("gc", run, "--keep", 1, "--pattern", "snap_*")
    assert names(run) == {"snap_2", "snap_3"}
    assert names(tmp_path / "outside") == {"model.pt"}


@pytest.mark.parametrize(
    "newest",
    [{"notes.txt": ""}, {"notes.txt": "begun"}, {"state.dat": "unknown" * 9999}],
    ids=["empty", "small", "unverifiable"],
)
def test_a_doubtful_directory_does_not_evict_the_last_verified(ckpt, tmp_path, newest):
    save(tmp_path, "snap_1/model.pt", "snap_2/model.pt")
    write(tmp_path / "snap_3", newest)
    ckpt("gc", tmp_path, "--keep", 1, "--pattern", "snap_*")
    assert names(tmp_path) == {"snap_2", "snap_3"}


def test_an_unverifiable_file_that_is_still_growing_fills_no_slot(ckpt, tmp_path):
    write(tmp_path, {"net-1.h5": "x" * 100, "net-2.h5": "x" * 100, "net-3.h5": "x" * 80})
    ckpt("gc", tmp_path, "--keep", 1, "--pattern", "net-*.h5")
    assert names(tmp_path) == {"net-2.h5", "net-3.h5"}


def test_only_abandoned_temporaries_are_cleared(ckpt, tmp_path):
    dead, live = ".step-2.ckz.0123456789abcdef.ckpt-tmp", ".step-3.ckz.0123456789abcdef.ckpt-tmp"
    save_steps(tmp_path, 1)
    write(tmp_path, {dead: "half", live: "half"})
    age(tmp_path, 2 * DAY)
    with (tmp_path / live).open() as writer:
        fcntl.flock(writer, fcntl.LOCK_EX)
        report = ckpt.json("gc", tmp_path, "--keep", 1)
    assert (report["leftovers"], report["freed_bytes"]) == ([dead], 4)
    assert names(tmp_path) == {"step-1.pt", live}


def test_two_at_once_give_the_result_of_one(tmp_path):
    save_steps(tmp_path, *range(100))
    command = ["ckpt", "gc", tmp_path, "--keep", "2"]
    jobs = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(3)]
    outputs = [job.communicate()[0] for job in jobs]
    assert [job.returncode for job in jobs] == [0, 0, 0]
    assert sorted("removed 98," in output for output in outputs) == [False, False, True]
    assert names(tmp_path) == steps(98, 99)


@pytest.fixture
def chain(ckpt, tmp_path):
    """step-1.ckz stands alone, and steps 2 and 3 store differences from it."""
    save(tmp_path, "source.pt")
    run = tmp_path / "run"
    run.mkdir()
    ckpt("convert", tmp_path / "source.pt", run / "step-1.ckz")
    for step in (2, 3):
        ckpt(
            "convert",
            tmp_path / "source.pt",
            run / f"step-{step}.ckz",
            "--base",
            run / "step-1.ckz",
        )
    return run


def test_a_base_goes_only_with_its_last_dependant(ckpt, chain):
    assert reasons(ckpt.json("gc", chain, "--keep", 1))["step-1.ckz"] == "base of step-3.ckz"
    ckpt("convert", chain / "step-3.ckz", chain / "step-4.ckz")
    ckpt("gc", chain, "--keep", 1)
    assert names(chain) == {"step-4.ckz"}


@pytest.mark.parametrize("name", ["backup.old", ".hidden", "other-7.ckz"])
def test_a_base_stays_for_any_file_that_needs_it(ckpt, chain, name):
    ckpt("convert", chain / "step-3.ckz", chain / "step-4.ckz")
    (chain / "step-2.ckz").rename(chain / name)
    assert reasons(ckpt.json("gc", chain, "--keep", 1, "--dry-run"))["step-1.ckz"].endswith(name)
    ckpt("gc", chain, "--keep", 1)
    assert names(chain) == {"step-1.ckz", "step-4.ckz", name}


def test_a_file_is_intact_only_if_its_base_is(ckpt, chain):
    ckpt("convert", chain / "step-3.ckz", chain / "step-0.ckz")
    truncate(chain / "step-1.ckz")
    assert reasons(ckpt.json("gc", chain, "--keep", 1))["step-0.ckz"].startswith("latest")


def test_a_recovered_file_fills_no_slot_and_stays(ckpt, tmp_path):
    run = tmp_path / "run"
    save(run, "step-1.pt", tree={name: torch.randn(5000) for name in "abcd"})
    for step in (1, 2):
        ckpt("convert", run / "step-1.pt", run / f"step-{step}.ckz")
    truncate(run / "step-2.ckz")
    (run / "step-2.ckz").rename(tmp_path / "cut.ckz")
    for step in (0, 2):
        ckpt("recover", tmp_path / "cut.ckz", run / f"step-{step}.ckz", status=1)
    age(run, 2 * DAY)
    assert reasons(ckpt.json("gc", run, "--keep", 1))["step-1.ckz"] == "latest"
    assert len(names(run)) == 4


def test_pinning_a_whole_run_is_refused(ckpt, tmp_path):
    save_steps(tmp_path / "run-1", 1, 2)
    assert "is a run, not a checkpoint" in ckpt("pin", tmp_path / "run-1", status=2).stderr
    assert names(tmp_path) == {"run-1"}


def test_a_pointer_in_utf16_stops_gc(ckpt, tmp_path):
    save_steps(tmp_path, 1, 2)
    (tmp_path / "best.txt").write_text("step-1.pt\r\n", encoding="utf-16")
    assert "best.txt: may name" in ckpt("gc", tmp_path, "--keep", 1, status=2).stderr
    assert names(tmp_path) == steps(1, 2) | {"best.txt"}

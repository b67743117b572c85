"""The flags of `ckpt gc`, on numbered files."""

import os
import random

import pytest
from support.runs import DAY, HOUR, age, names, reasons, removed, save, state


def test_orders_by_number_and_not_by_text(ckpt, tmp_path):
    save(tmp_path, "epoch-10.pt", "epoch-9.pt", "epoch-100.pt", "epoch-2.pt")
    age(tmp_path, HOUR)
    ckpt("gc", tmp_path, "--keep", 2)
    assert names(tmp_path) == {"epoch-10.pt", "epoch-100.pt"}


def test_each_pattern_and_format_is_its_own_series(ckpt, tmp_path):
    save(tmp_path, *(f"{kind}-{n}.pt" for kind in ("model", "ema") for n in (1, 2, 10)))
    formats = ["ckz", "safetensors", "mpk.gz", "mpk", "npz"]
    sources = sorted(tmp_path.glob("model-*"))
    for format_name in formats:
        ckpt("convert", *sources, "--to", format_name, "--out-dir", tmp_path)
    age(tmp_path, HOUR)
    ckpt("gc", tmp_path, "--keep", 1)
    assert names(tmp_path) == {"ema-10.pt", *(f"model-10.{each}" for each in ["pt", *formats])}


def test_dry_run_gives_reasons_and_changes_nothing(ckpt, tmp_path):
    save(tmp_path, "step-1.pt", "step-2.pt", "step-3.pt")
    lines = ckpt("gc", tmp_path, "--keep", 2, "--dry-run").stdout.splitlines()
    assert len(names(tmp_path)) == 3
    assert lines[1].startswith("policy: keep the newest 2")
    assert lines[3].split()[0] == "step-3.pt"
    assert lines[3].endswith("latest")
    assert lines[5].startswith("would remove 1, freeing ")
    assert lines[6].endswith("older than the newest 2")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "--keep"),
        (["--keep", 0], "at least 1"),
        (["--keep", -1], "at least 1"),
        (["--keep", 1, "--mode", "lowest"], '"min" or "max"'),
        (["--keep-within", "12"], "no duration"),
        (["--keep", 1, "--metric", "los", "--mode", "min"], "one of: loss"),
        (["--keep", 1, "--metric", "loss"], "--mode min"),
        (["--keep-best", 2], "--metric"),
        (["--keep", 1, "--pattern", "step.pt"], "{step}"),
    ],
)
def test_a_bad_policy_removes_nothing(ckpt, tmp_path, flags, message):
    save(tmp_path, "step-1.pt", "step-2.pt", tree=state(loss=1.0))
    assert message in ckpt("gc", tmp_path, *flags, status=2).stderr
    assert names(tmp_path) == {"step-1.pt", "step-2.pt"}


def test_needs_a_directory(ckpt, tmp_path):
    save(tmp_path, "step-1.pt")
    assert "no such directory" in ckpt("gc", tmp_path / "typo", "--keep", 1, status=2).stderr
    assert "not a directory" in ckpt("gc", tmp_path / "step-1.pt", "--keep", 1, status=2).stderr


def test_rules_add_up(ckpt, tmp_path):
    for step, loss in enumerate([0.9, 0.1, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3], start=1):
        save(tmp_path, f"step-{step}.pt", tree=state(val_loss=loss))
        age(tmp_path / f"step-{step}.pt", (9 - step) * HOUR)
    flags = ["--keep-every", 4, "--keep-within", "2h30m", "--metric", "val_loss", "--mode", "min"]
    assert reasons(ckpt.json("gc", tmp_path, *flags)) == {
        "step-2.pt": "best by val_loss (0.1)",
        "step-4.pt": "a multiple of 4",
        "step-7.pt": "recent",
        "step-8.pt": "latest, recent, a multiple of 4",
    }


def test_ranking_by_metric_never_evicts_the_resume_point(ckpt, tmp_path):
    for step in range(1, 7):
        save(tmp_path, f"step-{step}.pt", tree=state(loss=float(step)))
    ckpt("gc", tmp_path, "--keep-best", 3, "--metric", "loss", "--mode", "min")
    assert names(tmp_path) == {f"step-{step}.pt" for step in (1, 2, 3, 6)}


def test_a_pin_holds_until_it_is_lifted(ckpt, tmp_path):
    save(tmp_path, "step-100.pt", "step-200.pt")
    (tmp_path / "link").symlink_to("step-100.pt")
    ckpt("pin", tmp_path / "link")
    (tmp_path / "link").unlink()
    assert "already" in ckpt("pin", f"{tmp_path}@100").stdout
    assert reasons(ckpt.json("gc", tmp_path, "--keep", 1))["step-100.pt"] == "pinned"
    ckpt("unpin", "step-100.pt", cwd=tmp_path)
    ckpt("gc", tmp_path, "--keep", 1)
    assert names(tmp_path) == {"step-200.pt"}
    for command in ("pin", "unpin"):
        assert "step-100.pt" in ckpt(command, tmp_path / "step-100.pt", status=2).stderr


def test_only_recursive_goes_into_other_runs(ckpt, tmp_path):
    save(tmp_path, *(f"{run}/step-{n}.pt" for run in ("a", "b/seed_1", "b/seed_2") for n in (1, 2)))
    assert "--recursive" in ckpt("gc", tmp_path, "--keep", 1).stderr
    report = ckpt.json("gc", tmp_path, "--keep", 1, "--recursive")
    assert removed(report) == {"a/step-1.pt", "b/seed_1/step-1.pt", "b/seed_2/step-1.pt"}


@pytest.mark.parametrize("sign", ["random_states_0.pkl", "model.pt.index.json"])
def test_recursive_spares_the_pieces_of_a_checkpoint(ckpt, tmp_path, sign):
    save(tmp_path / "saved", "model_1.pt", "model_2.pt", sign)
    assert not removed(ckpt.json("gc", tmp_path, "--keep", 1, "--recursive"))


def test_hard_links_free_their_bytes_once_and_only_with_the_last(ckpt, tmp_path):
    save(tmp_path, "step-1.pt", "step-3.pt", "step-4.pt")
    os.link(tmp_path / "step-1.pt", tmp_path / "step-2.pt")
    os.link(tmp_path / "step-3.pt", tmp_path / "best.pt")
    size = (tmp_path / "step-1.pt").stat().st_size
    report = ckpt.json("gc", tmp_path, "--keep", 1)
    assert len(removed(report)) == 3
    assert report["freed_bytes"] == size


@pytest.mark.parametrize(
    "files",
    [
        ["model-00001-of-00002.pt", "model-00002-of-00002.pt"],
        ["consolidated.00.pth", "consolidated.01.pth"],
        ["model_rank0.pt", "model_rank1.pt"],
        ["rng_state_0.pth", "rng_state_1.pth"],
        ["resnet18.pt", "resnet50.pt"],
        ["llama-7b.pt", "llama-13b.pt"],
        ["model_seed_1.pt", "model_seed_2.pt"],
        ["fold0-epoch3.pt", "fold1-epoch3.pt"],
        ["model_lr1e-4.pt", "model_lr1e-5.pt"],
        ["model_lr_0.0001.pt", "model_lr_0.0010.pt"],
        ["lr0.1-step5.pt", "lr0.2-step6.pt"],
        ["model_acc_77.pt", "model_acc_81.pt"],
        ["ckpt-100-0.pt", "ckpt-100-1.pt"],
        ["model-v1.pt", "model-v2.pt"],
        ["best_epoch_3.pth", "best_epoch_5.pth"],
        ["data_0.pt", "data_1.pt"],
    ],
    ids=lambda files: files[0],
)
def test_other_numbers_are_not_steps(ckpt, tmp_path, files):
    save(tmp_path, *files)
    ckpt("gc", tmp_path, "--keep", 1)
    assert names(tmp_path) == set(files)


@pytest.mark.parametrize(
    "template",
    [
        "{}.pt",
        "model{}.pth",
        "G_{:06}.pth",
        "{}_net_G.pth",
        "resnet50-epoch{}.pt",
        "gpt2-{}.ckpt",
        "llama-3.1-8b-step-{}.pt",
        "seed_42_{}.pt",
        "epoch{}step5.pt",
        "model.{}.pth.tar",
    ],
)
def test_steps_are_found_among_other_numbers(ckpt, tmp_path, template):
    save(tmp_path, template.format(9), template.format(10))
    ckpt("gc", tmp_path, "--keep", 1)
    assert names(tmp_path) == {template.format(10)}


def test_any_name_is_safe_to_parse(ckpt, tmp_path):
    pieces = [*"0127-_=.e", "nan", "-v", "-of-", "step", "rank", "loss", "checkpoint", "9" * 20]
    rng = random.Random(0)
    save(tmp_path, "checkpoint_last.pt", "a=1.ckpt")
    for _ in range(2000):
        name = "".join(rng.choices(pieces, k=rng.randint(1, 7))) + rng.choice([".pt", ".ckpt"])
        if not (tmp_path / name).exists():
            os.link(tmp_path / "a=1.ckpt", tmp_path / name)
    before = names(tmp_path)
    report = ckpt.json("gc", tmp_path, "--keep", 1, "--keep-best", 0)
    gone = {part for row in report["remove"] for part in row["parts"]}
    assert gone
    assert before - names(tmp_path) == gone


def test_ranks_of_one_step_are_one_checkpoint(ckpt, tmp_path):
    files = [f"step-{step}-rank-{rank}.pt" for step in (1, 2, 3) for rank in (0, 1)]
    save(tmp_path, *files[:-1])
    assert "missing" in reasons(ckpt.json("gc", tmp_path, "--keep", 1))["step-3-rank-0.pt"]
    assert names(tmp_path) == set(files[2:-1])


def test_scores_in_names_need_a_mode(ckpt, tmp_path):
    files = ["epoch1-score=0.30.pt", "epoch2-score=0.50.pt", "epoch3-score=nan.pt"]
    save(tmp_path, *files)
    assert "--mode" in ckpt("gc", tmp_path, "--keep", 1, status=2).stderr
    assert len(names(tmp_path)) == 3
    ckpt("gc", tmp_path, "--keep", 1, "--mode", "min")
    assert names(tmp_path) == {files[0], files[2]}


@pytest.mark.parametrize("pattern", ["net.{step}-*.h5", "net.*-x.h5"])
def test_an_unconfirmed_layout_is_named_and_needs_a_pattern(ckpt, tmp_path, pattern):
    for epoch in (1, 2, 10):
        (tmp_path / f"net.{epoch}-x.h5").write_bytes(b"\x89HDF\r\n\x1a\n" + bytes(99))
    refusal = ckpt("gc", tmp_path, "--keep", 1, status=2).stderr
    assert "Keras" in refusal
    assert "--pattern" in refusal
    save(tmp_path, "other-1.pt", "other-2.pt")
    age(tmp_path, DAY)
    ckpt("gc", tmp_path, "--keep", 1, "--pattern", pattern)
    assert names(tmp_path) == {"net.10-x.h5", "other-1.pt", "other-2.pt"}


def test_numbered_directories_need_a_pattern(ckpt, tmp_path):
    save(tmp_path, "snap_1/model.pt", "snap_2/model.pt")
    assert "--pattern 'snap_{step}'" in ckpt("gc", tmp_path, "--keep", 1, status=2).stderr
    ckpt("gc", tmp_path, "--keep", 1, "--pattern", "snap_{step}")
    assert names(tmp_path) == {"snap_2"}

"""Layouts of frameworks that are not installed, built as their sources write them."""

import json
import os
import shutil

import pytest
import torch
from support.runs import DAY, age, names, reasons, removed, save, state, truncate, write

BURN_PARTS = ("model", "optim", "scheduler")


def burn_files(extension, *epochs):
    return {f"{part}-{epoch}.{extension}" for part in BURN_PARTS for epoch in epochs}


def burn_run(ckpt, root, extension, logs):
    save(root, "source.pt")
    record = root / f"record.{extension}"
    if extension == "bin":
        record.write_bytes(b"\x03f32\x03i16" + bytes(range(200)))
    else:
        ckpt("convert", root / "source.pt", record)
    (root / "checkpoint").mkdir()
    for name in burn_files(extension, *range(1, len(logs) + 1)):
        shutil.copy(record, root / "checkpoint" / name)
    write(root, {f"valid/epoch-{e}/Loss.log": log for e, log in enumerate(logs, start=1)})
    age(root, 2 * DAY)
    return root / "checkpoint"


@pytest.mark.parametrize("extension", ["mpk", "mpk.gz", "json.gz", "bpk", "bin"])
def test_burn_keeps_whole_epochs_and_the_lowest_validation_loss(ckpt, tmp_path, extension):
    # Epoch 2 wins only if counts weigh, and epoch 3 only if the final line is ignored.
    logs = ["0.4\n0.4\n", "0.2,9\n1.0,1\n", "0.01,50\n0.9,final\n", "0.8,1\n", "0.7,1\n", ""]
    folder = burn_run(ckpt, tmp_path, extension, logs)
    truncate(folder / f"optim-6.{extension}")
    assert ckpt.json("gc", tmp_path, "--keep", 1)["layout"] == "Burn"
    assert names(folder) == burn_files(extension, 2, 5, 6)


def test_burn_epoch_with_a_part_missing_fills_no_slot(ckpt, tmp_path):
    folder = burn_run(ckpt, tmp_path, "mpk", ["3", "2", "1"])
    (folder / "scheduler-3.mpk").unlink()
    assert removed(ckpt.json("gc", folder, "--keep", 1)) == {"model-1.mpk"}


def test_burn_partial_epochs_stay_while_fresh_or_best(ckpt, tmp_path):
    folder = burn_run(ckpt, tmp_path, "mpk", ["5", "4", "1", "4", "3"])
    for epoch in (2, 3, 4):
        (folder / f"optim-{epoch}.mpk").unlink()
    age(folder / "model-2.mpk", 60)
    assert removed(ckpt.json("gc", folder, "--keep", 1)) == {"model-1.mpk", "model-4.mpk"}
    assert not removed(ckpt.json("gc", folder, "--keep", 1))


def test_burn_models_without_their_optimizers_keep_the_best(ckpt, tmp_path):
    folder = burn_run(ckpt, tmp_path, "mpk", ["3", "1", "2", "4"])
    for path in [*folder.glob("optim-*"), *folder.glob("scheduler-*")]:
        path.unlink()
    ckpt("gc", folder, "--keep", 1)
    assert names(folder) == {"model-2.mpk", "model-4.mpk"}


def test_burn_records_at_even_steps_need_no_logs(ckpt, tmp_path):
    burn_run(ckpt, tmp_path / "elsewhere", "mpk.gz", ["1"])
    for name in burn_files("mpk.gz", 100, 200, 300):
        shutil.copy(tmp_path / "elsewhere/record.mpk.gz", tmp_path / name)
    assert removed(ckpt.json("gc", tmp_path, "--keep", 2)) == {"model-100.mpk.gz"}


def test_large_gzipped_records_are_unpacked_only_when_relied_on(ckpt, tmp_path):
    save(tmp_path, "source.pt", tree={"fc.weight": torch.rand(400, 400)})
    flags = ["--layout", "burn", "--linear", "*"]
    ckpt("convert", tmp_path / "source.pt", tmp_path / "record.mpk.gz", *flags)
    run = tmp_path / "run"
    run.mkdir()
    for epoch in range(1, 7):
        path = shutil.copy(tmp_path / "record.mpk.gz", run / f"model-{epoch}.mpk.gz")
        if epoch > 2:
            truncate(path)
        age(path, 100 - epoch)
    states = [row["state"] for row in ckpt.json("inspect", run)["checkpoints"]]
    assert states == ["complete"] * 3 + ["damaged"] * 3
    assert removed(ckpt.json("gc", run, "--keep", 1)) == {"model-1.mpk.gz"}


def test_burn_without_logs_stops_and_names_the_flag(ckpt, tmp_path):
    folder = burn_run(ckpt, tmp_path, "mpk", ["1", "2", "3"])
    shutil.rmtree(tmp_path / "valid")
    assert "--keep-best 0" in ckpt("gc", ".", "--keep", 1, status=2, cwd=folder).stderr
    assert len(names(folder)) == 9
    ckpt("gc", folder, "--keep", 1, "--keep-best", 0)
    assert names(folder) == burn_files("mpk", 3)


@pytest.mark.parametrize(
    ("source", "extension", "state_found"),
    [("v0.16-run-model-10.mpk", "mpk", "intact"), ("v0.8-mnist-f32.bin", "bin", "unverifiable")],
)
def test_burn_records_that_burn_wrote(ckpt, tmp_path, corpus, source, extension, state_found):
    for name in burn_files(extension, 1, 2):
        shutil.copy(corpus / "burn" / source, tmp_path / name)
    assert [row["state"] for row in ckpt.json("gc", tmp_path, "--keep", 1)["keep"]] == [state_found]
    assert names(tmp_path) == burn_files(extension, 2)


@pytest.mark.parametrize(
    ("layout", "template", "pointer", "named"),
    [
        ("maskrcnn", "model_{:07}.pth", "./old/output/model_0000002.pth", ["model_final.pth"]),
        ("detectron2", "model_{:07}.pth", "model_0000002.pth\n", ["model_best.pth"]),
        (
            "mmengine",
            "epoch_{}.pth",
            "/moved/work_dir/epoch_2.pth",
            ["best_coco_bbox_mAP_epoch_1.pth", "epoch_3-5f2ac9d0.pth", "epoch_3-12345678.pth"],
        ),
    ],
)
def test_last_checkpoint_is_matched_by_base_name(ckpt, tmp_path, layout, template, pointer, named):
    save(tmp_path, *named, *(template.format(n) for n in (1, 2, 3, 10)))
    write(tmp_path, {"last_checkpoint": pointer})
    report = ckpt.json("gc", tmp_path, "--keep", 1)
    assert layout in report["layout"]
    assert reasons(report)[template.format(2)] == "target of last_checkpoint"
    assert removed(report) == {template.format(1), template.format(3)}


def test_prefixes_are_counted_apart_and_best_files_stay(ckpt, tmp_path):
    kept = {"gan-epoch-10.pth", "vae-epoch-2.pth", "gan-best.pth"}
    save(tmp_path, "gan-epoch-9.pth", "vae-epoch-1.pth", *kept)
    ckpt("gc", tmp_path, "--keep", 1)
    assert names(tmp_path) == kept
    assert ckpt.json("inspect", tmp_path)["best"] == "gan-best.pth"


def test_timm(ckpt, tmp_path):
    for epoch, metric in enumerate([70.0, 80.0, 75.0, 72.0]):
        save(tmp_path, f"checkpoint-{epoch}.pth.tar", tree=state(metric=metric, epoch=epoch))
    save(tmp_path, "recovery-3-900.pth.tar", "recovery-4-100.pth.tar", "tmp.pth.tar")
    save(tmp_path, "milestone-1.pth.tar", "milestone-2.pth.tar")
    os.link(tmp_path / "checkpoint-3.pth.tar", tmp_path / "last.pth.tar")
    assert "--mode" in ckpt("gc", tmp_path, "--keep", 1, status=2).stderr
    os.link(tmp_path / "checkpoint-1.pth.tar", tmp_path / "model_best.pth.tar")
    report = ckpt.json("gc", tmp_path, "--keep", 1)
    assert report["layout"] == "timm"
    assert removed(report) == {
        "recovery-3-900.pth.tar",
        *(f"checkpoint-{epoch}.pth.tar" for epoch in range(3)),
    }


@pytest.mark.parametrize(
    ("template", "scores"),
    [
        ("best_model_{step}_val_acc={score:.4f}.pt", [0.7, 0.9, 0.8, 0.6]),
        ("model_{step}_neg_loss={score:.4f}.pt", [-0.7, -0.1, -0.8, -0.6]),
        ("run_checkpoint_{step}_{score:.4f}.pt", [-0.7, 0.0, -0.8, -0.6]),
        ("model_{score:.4f}.pt", [0.7, 0.9, 0.8, 0.6]),
    ],
)
def test_ignite_keeps_the_highest_score(ckpt, tmp_path, template, scores):
    files = [template.format(step=step, score=score) for step, score in enumerate(scores)]
    for position, name in enumerate(files):
        save(tmp_path, name)
        age(tmp_path / name, 100 - position)
    assert ckpt.json("gc", tmp_path, "--keep", 1)["layout"] == "ignite"
    assert names(tmp_path) == {files[1], files[3]}


@pytest.mark.parametrize("label", ["loss=", "wer=", "kl=", ""])
def test_a_positive_loss_is_not_taken_for_ignites_score(ckpt, tmp_path, label):
    files = [f"model_{n}_{label}{loss:.4f}.pt" for n, loss in enumerate([0.9, 0.1, 0.7, 0.5])]
    save(tmp_path, *files)
    ckpt("gc", tmp_path, "--keep", 1)
    assert names(tmp_path) - {files[0]} == {files[1], files[3]}


@pytest.mark.parametrize("suffixes", [[""], ["-rank-0", "-rank-1", "-shared"]])
def test_fairseq_has_two_series(ckpt, tmp_path, suffixes):
    def files(*stems):
        return {f"checkpoint{stem}{suffix}.pt" for stem in stems for suffix in suffixes}

    kept = files("10", "_10_1000", "_last", "_best", ".best_loss_1.230", ".best_loss_1.451")
    save(tmp_path, *files("9", "_9_900"), *kept)
    assert ckpt.json("gc", tmp_path, "--keep", 1)["layout"] == "fairseq"
    assert names(tmp_path) == kept


def test_deepspeed_trusts_nothing_beyond_latest_or_short_of_ranks(ckpt, tmp_path):
    for tag, ranks in {5: 2, 10: 2, 20: 1, 30: 2, 40: 2}.items():
        shards = [f"bf16_zero_pp_rank_{rank}_mp_rank_00_optim_states.pt" for rank in range(ranks)]
        save(tmp_path / f"global_step{tag}", "mp_rank_00_model_states.pt", *shards)
    save(tmp_path / "warmed-up", "mp_rank_00_model_states.pt")
    write(tmp_path, {"latest": "global_step30", "zero_to_fp32.py": ""})
    report = ckpt.json("gc", tmp_path, "--keep", 2)
    assert report["layout"] == "DeepSpeed"
    assert removed(report) == {"global_step5"}


def test_megatron_trusts_nothing_beyond_its_tracker(ckpt, tmp_path):
    folders = ["release", *(f"iter_{n:07}" for n in (100, 200, 300, 400))]
    save(tmp_path, *(f"{folder}/mp_rank_00/model_optim_rng.pt" for folder in folders))
    write(tmp_path, {"latest_checkpointed_iteration.txt": "300\n"})
    flags = ("gc", tmp_path, "--keep", 1)
    assert removed(ckpt.json(*flags, "--dry-run")) == {"iter_0000100", "iter_0000200"}
    truncate(tmp_path / "iter_0000300/mp_rank_00/model_optim_rng.pt")
    report = ckpt.json(*flags)
    assert report["layout"] == "Megatron"
    assert removed(report) == {"iter_0000100"}


def orbax_step(directory, loss=None):
    metadata = {"commit_timestamp_nsecs": 1_700_000_000_000_000_000, "metrics": {}}
    write(directory, {"_CHECKPOINT_METADATA": json.dumps(metadata), "default/_METADATA": "{}"})
    if loss is not None:
        write(directory, {"metrics/metrics": json.dumps({"loss": loss})})


def test_orbax_needs_its_marker_and_skips_staging(ckpt, tmp_path):
    for name in ("1", "2", "10", "11.orbax-checkpoint-tmp"):
        orbax_step(tmp_path / name)
    write(tmp_path, {"0/notes.txt": "a numbered folder of something else"})
    age(tmp_path, 2 * DAY)
    assert ckpt.json("gc", tmp_path, "--keep", 1)["layout"] == "Orbax"
    assert names(tmp_path) == {"0", "10", "11.orbax-checkpoint-tmp"}


def test_orbax_metrics_need_a_mode(ckpt, tmp_path):
    for step, loss in enumerate([0.5, 0.1, 0.4, 0.3]):
        orbax_step(tmp_path / f"step_{step}", loss)
    assert "--mode" in ckpt("gc", tmp_path, "--keep", 1, status=2).stderr
    ckpt("gc", tmp_path, "--keep", 1, "--metric", "loss", "--mode", "min")
    assert names(tmp_path) == {"step_1", "step_3"}

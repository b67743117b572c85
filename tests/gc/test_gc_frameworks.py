"""Directories that Lightning, the Hugging Face Trainer and PyTorch really write."""

import json
import math
import shutil

import lightning
import pytest
import torch
import torch.distributed.checkpoint as dcp
from lightning.pytorch.callbacks import ModelCheckpoint
from support.runs import DAY, age, names, reasons, removed, state, truncate

pytestmark = pytest.mark.filterwarnings("ignore")

LOSSES = [0.9, 0.2, math.nan, 0.5, 0.6, 0.7]


class Module(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(2, 1)

    def training_step(self, batch, _):
        return self.layer(batch).sum()

    def on_train_epoch_end(self):
        self.log("kl", LOSSES[self.current_epoch])

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters())


def fit(root, epochs=6, resume=None, **callback):
    trainer = lightning.Trainer(
        default_root_dir=root,
        max_epochs=epochs,
        callbacks=[ModelCheckpoint(**{"save_top_k": -1, **callback})],
        logger=lightning.pytorch.loggers.CSVLogger(root),
        accelerator="cpu",
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    trainer.fit(Module(), torch.utils.data.DataLoader(torch.ones(2, 2)), ckpt_path=resume)


def epochs(*numbers):
    return {f"epoch={number}-step={2 * number + 2}.ckpt" for number in numbers}


@pytest.mark.parametrize(("mode", "best"), [("min", 1), ("max", 0)])
def test_lightning_keeps_the_best_of_a_moved_directory(ckpt, tmp_path, mode, best):
    fit(tmp_path, dirpath=tmp_path / "before", monitor="kl", mode=mode, save_last=True)
    run = (tmp_path / "before").rename(tmp_path / "after")
    assert ckpt.json("gc", run, "--keep", 2)["layout"] == "PyTorch Lightning"
    assert names(run) == {"last.ckpt", *epochs(best, 4, 5)}
    assert ckpt.json("inspect", run)["best"] in epochs(best)


def test_lightning_templates_and_clashes(ckpt, tmp_path):
    run = tmp_path / "run"
    for count in (2, 6):
        fit(tmp_path, count, dirpath=run, monitor="kl", filename="{epoch:02}-{kl:.2f}")
    assert "epoch=01-kl=0.20-v1.ckpt" in names(run)
    ckpt("gc", run, "--keep", 1, "--keep-best", 3)
    stems = ["01-kl=0.20", "01-kl=0.20-v1", "03-kl=0.50", "05-kl=0.70"]
    assert names(run) == {f"epoch={stem}.ckpt" for stem in stems}


def test_lightnings_last_may_be_stale_or_the_latest(ckpt, tmp_path):
    run = tmp_path / "run"
    fit(tmp_path, 3, dirpath=run)
    shutil.copy(run / "epoch=0-step=2.ckpt", run / "last.ckpt")
    assert ckpt.json("inspect", run)["latest"] == "epoch=2-step=6.ckpt"
    (run / "epoch=2-step=6.ckpt").rename(run / "last-v1.ckpt")
    assert ckpt.json("inspect", run)["latest"] == "last-v1.ckpt"


def test_lightning_versions_are_separate_runs_unless_told(ckpt, tmp_path):
    logs = tmp_path / "lightning_logs"
    fit(tmp_path, 4, monitor="kl")
    fit(tmp_path, 6, monitor="kl", resume=logs / "version_0/checkpoints/epoch=3-step=8.ckpt")
    folders = [logs / f"version_{version}/checkpoints" for version in (0, 1)]
    ckpt("gc", logs, "--keep", 1)
    assert [names(folder) for folder in folders] == [epochs(1, 3), epochs(4, 5)]
    ckpt("gc", logs, "--keep", 1, "--as-one-run")
    assert [names(folder) for folder in folders] == [epochs(1), epochs(5)]


def test_lightning_weights_only_files_hide_the_best(ckpt, tmp_path):
    run = tmp_path / "run"
    fit(tmp_path, dirpath=run, monitor="kl", save_weights_only=True)
    assert "--keep-best 0" in ckpt("gc", run, "--keep", 1, status=2).stderr
    assert len(names(run)) == 6
    ckpt("gc", run, "--keep", 1, "--keep-best", 0)
    assert names(run) == epochs(5)


def test_lightning_weights_only_files_may_name_their_loss(ckpt, tmp_path):
    run = tmp_path / "run"
    fit(tmp_path, dirpath=run, monitor="kl", filename="{epoch}-{kl:.1f}", save_weights_only=True)
    for path in list(run.iterdir()):
        path.rename(run / path.name.replace("kl", "val_loss"))
    ckpt("gc", run, "--keep", 1)
    assert names(run) == {"epoch=1-val_loss=0.2.ckpt", "epoch=5-val_loss=0.7.ckpt"}


def test_lightning_sharded_directories_have_their_callbacks_in_meta(ckpt, tmp_path):
    run = tmp_path / "run"
    fit(tmp_path, dirpath=tmp_path / "files", monitor="kl")
    for file in (tmp_path / "files").iterdir():
        dcp.save(state(), checkpoint_id=run / file.name)
        file.rename(run / file.name / "meta.pt")
    ckpt("gc", run, "--keep", 1)
    assert names(run) == epochs(1, 5)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    import transformers

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(2, 1)

        def forward(self, x, labels):
            logits = self.layer(x)
            return {"loss": (logits - labels).square().mean(), "logits": logits}

    scores = iter([0.1, 0.8, math.nan, 0.5, 0.4, 0.3])
    data = [{"x": torch.ones(2), "labels": torch.ones(1)}] * 8
    output = tmp_path_factory.mktemp("trainer")
    trainer = transformers.Trainer(
        Model(),
        transformers.TrainingArguments(
            output,
            max_steps=12,
            eval_strategy="steps",
            eval_steps=2,
            save_steps=2,
            metric_for_best_model="accuracy",
            use_cpu=True,
            disable_tqdm=True,
            report_to="none",
        ),
        train_dataset=data,
        eval_dataset=data,
        compute_metrics=lambda _: {"accuracy": next(scores)},
    )
    trainer.train()
    trainer.save_model()
    trainer.save_state()
    return output


@pytest.fixture
def output(trained, tmp_path):
    moved = shutil.copytree(trained, tmp_path / "moved")
    age(moved, 2 * DAY)
    return moved


def steps_in(directory):
    return {int(path.name.split("-")[1]) for path in directory.glob("checkpoint-*")}


@pytest.mark.parametrize("with_arguments", [True, False])
def test_trainer_keeps_the_best_despite_a_bare_nan(ckpt, output, with_arguments):
    assert "NaN" in (output / "checkpoint-12/trainer_state.json").read_text()
    if not with_arguments:
        (output / "checkpoint-12/training_args.bin").unlink()
    before = names(output)
    report = ckpt.json("gc", output, "--keep", 1, "--keep-best", 2)
    assert reasons(report)["checkpoint-4"] == "best by eval_accuracy (0.8)"
    assert before - names(output) == {f"checkpoint-{step}" for step in (2, 6, 10)}


def test_trainer_ranks_by_another_metric_on_request(ckpt, output):
    ckpt("gc", output, "--keep", 1, "--metric", "accuracy", "--mode", "min")
    assert steps_in(output) == {2, 12}


@pytest.mark.parametrize("file", ["trainer_state.json", "model.safetensors", "optimizer.pt"])
@pytest.mark.parametrize("harm", [truncate, lambda path: path.unlink()], ids=["cut", "missing"])
def test_trainer_never_counts_on_a_half_written_directory(ckpt, output, file, harm):
    harm(output / "checkpoint-12" / file)
    ckpt("gc", output, "--keep", 1)
    assert steps_in(output) == {4, 10, 12}


def test_trainer_with_an_unknown_best_stops(ckpt, output):
    (output / "checkpoint-12/training_args.bin").unlink()
    record = {"best_metric": 0.8, "best_model_checkpoint": None}
    (output / "checkpoint-12/trainer_state.json").write_text(json.dumps(record))
    assert "--metric" in ckpt("gc", output, "--keep", 1, status=2).stderr
    assert len(steps_in(output)) == 6


def test_trainers_output_is_a_run_and_its_checkpoints_are_not(ckpt, output):
    assert ckpt.json("inspect", output)["layout"] == "Hugging Face Trainer"
    assert ckpt.json("inspect", output / "checkpoint-4")["format"] == "trainer"


def test_distributed_checkpoints(ckpt, tmp_path):
    for step, value in [(1, 1), (2, 1), (10, math.nan), (11, 1), (12, 1)]:
        dcp.save(state(value), checkpoint_id=tmp_path / f"step-{step}")
    truncate(tmp_path / "step-11/__0_0.distcp")
    (tmp_path / "step-12/.metadata").rename(tmp_path / "step-12/.metadata.tmp")
    report = ckpt.json("gc", tmp_path, "--keep", 1)
    assert report["layout"] == "torch.distributed.checkpoint"
    assert reasons(report)["step-10"] == "latest"
    assert removed(report) == {"step-1"}

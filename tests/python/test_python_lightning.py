"""The plug-ins, with the real Trainer."""

import enum
import os
import signal
import time

import libckpt.lightning as ours
import lightning.pytorch as pl
import pytest
import torch
import torch.distributed as dist
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.plugins import AsyncCheckpointIO
from support.trees import assert_same_tree

import libckpt

pytestmark = pytest.mark.filterwarnings(r"ignore:::(lightning|torch)")

# By epoch. The best comes early, so it has to outlive many resumes.
LOSSES = [0.9, 0.2, 0.8, float("nan"), 0.7, 0.6, 0.5, 0.4]
DATA = torch.utils.data.DataLoader(torch.arange(8.0).reshape(4, 2), batch_size=2)


class Model(pl.LightningModule):
    def __init__(self, width=3, extra=None):
        super().__init__()
        self.save_hyperparameters(logger=False)
        torch.manual_seed(0)
        self.layer = torch.nn.Linear(2, width)
        self.evaluated = None

    def training_step(self, batch):
        return self.layer(batch).square().mean()

    def validation_step(self, batch):
        self.predict_step(batch)
        # Ranks disagree, as they do without sync_dist.
        self.log("loss", LOSSES[(self.current_epoch + self.global_rank) % len(LOSSES)])

    def predict_step(self, batch):
        self.evaluated = self.layer.weight.tolist()
        return 0

    test_step = predict_step

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.1)


class Kind(enum.Enum):
    WIDE = 1


class Kill(pl.Callback):
    def __init__(self, epoch):
        self.epoch = epoch

    def on_train_batch_end(self, trainer, *_):
        if trainer.current_epoch == self.epoch:
            os.kill(os.getpid(), signal.SIGKILL)


def trainer_in(root, *callbacks, **options):
    quiet = {"enable_progress_bar": False, "enable_model_summary": False, "accelerator": "cpu"}
    return pl.Trainer(default_root_dir=root, callbacks=list(callbacks), **quiet | options)


def fit(root, epochs, *callbacks, ckpt_path="last", **options):
    model, trainer = Model(), trainer_in(root, *callbacks, max_epochs=epochs, **options)
    trainer.fit(model, DATA, DATA, ckpt_path=ckpt_path)
    return model, trainer


def names_in(directory):
    return sorted(path.name for path in directory.iterdir())


@pytest.mark.parametrize("wrap", [lambda plugin: plugin, AsyncCheckpointIO])
def test_after_kills_and_resumes_only_the_policys_files_remain(wrap, fork, tmp_path):
    def attempt(root, *more):
        callbacks = ours.Checkpoint(monitor="loss"), ours.EMA(0.5), *more
        return fit(root, 8, *callbacks, plugins=[wrap(ours.CheckpointIO())])

    unbroken, _ = attempt(tmp_path / "unbroken")
    for epoch in (2, 4, 6):
        child = fork(attempt, tmp_path, Kill(epoch))
        child.join()
        assert child.exitcode == -signal.SIGKILL
    resumed, trainer = attempt(tmp_path)

    directory = tmp_path / "lightning_logs/checkpoints"
    assert trainer.ckpt_path is not None
    assert names_in(directory) == ["epoch=1-step=4.ckz", "epoch=7-step=16.ckz"]
    assert trainer.checkpoint_callback.best_model_path == str(directory / "epoch=1-step=4.ckz")
    assert_same_tree(resumed.state_dict(), unbroken.state_dict())
    assert resumed.evaluated == unbroken.evaluated


def on_two_ranks():
    """The Trainer's options for joining the group that `on_ranks` made; the port stays unused."""
    os.environ.update(LOCAL_RANK=str(dist.get_rank()), MASTER_PORT="0")
    return {"strategy": "ddp", "devices": 2}


def test_ddp_resumes_and_its_ranks_agree(on_ranks, tmp_path):
    class Slow(ours.CheckpointIO):
        def save_checkpoint(self, checkpoint, *arguments, **options):
            time.sleep(0.3 if checkpoint["epoch"] == 5 else 0)
            super().save_checkpoint(checkpoint, *arguments, **options)

    def attempt(name, plugin, *more):
        callbacks = ours.Checkpoint(tmp_path / name, monitor="loss"), ours.EMA(0.5), *more
        return fit(tmp_path, 6, *callbacks, plugins=[plugin], **on_two_ranks())

    def finish():
        unbroken, trainer = attempt("unbroken", AsyncCheckpointIO(Slow()))
        average = unbroken.evaluated
        for wanted, name in (("last", "epoch=5-step=6.ckz"), ("best", "epoch=1-step=2.ckz")):
            trainer.test(Model(), DATA, ckpt_path=wanted, verbose=False)
            assert trainer.ckpt_path == str(tmp_path / "unbroken" / name)
        resumed, trainer = attempt("run", ours.CheckpointIO())
        assert trainer.ckpt_path == str(tmp_path / "run/epoch=3-step=4.ckz")
        assert_same_tree(resumed.state_dict(), unbroken.state_dict())
        assert resumed.evaluated == average

    for epoch in (2, 4):
        assert -signal.SIGKILL in on_ranks(2, attempt, "run", ours.CheckpointIO(), Kill(epoch))
    assert on_ranks(2, finish) == [0, 0]
    assert names_in(tmp_path / "run") == ["epoch=1-step=2.ckz", "epoch=5-step=6.ckz"]


def test_ranks_that_share_no_directory_do_not_train(on_ranks, tmp_path):
    def resume():
        callback = ours.Checkpoint(tmp_path / f"disk-{dist.get_rank()}")
        with pytest.raises(RuntimeError, match="resumed at different steps"):
            fit(tmp_path, 3, callback, num_sanity_val_steps=0, **on_two_ranks())

    fit(tmp_path, 1, ours.Checkpoint(tmp_path / "disk-0"))
    assert on_ranks(2, resume) == [0, 0]


def test_a_fixed_name_is_a_link_to_the_best_or_the_newest(tmp_path):
    run = tmp_path / "run"
    for epochs in (3, 5):
        fit(tmp_path, epochs, ours.Checkpoint(run, "best", "loss"), ours.Checkpoint(run, "last"))
        assert libckpt.load(run / "best.ckz", select="epoch") == 1
        assert libckpt.load(run / "last.ckz", select="epoch") == epochs - 1
    fit(tmp_path, 6, ours.Checkpoint(run, "best", "loss"), ckpt_path=run / "best.ckz")
    assert [name for name in names_in(run) if name.startswith("best")] == [
        "best-epoch=1-step=4.ckz",
        "best-epoch=5-step=12.ckz",
        "best.ckz",
    ]


def test_a_file_with_the_links_name_stays(tmp_path):
    (tmp_path / "run").mkdir()
    (tmp_path / "run/model.ckz").write_text("mine")
    with pytest.warns(UserWarning, match=r"could not make model\.ckz"):
        fit(tmp_path, 2, ours.Checkpoint(tmp_path / "run", "model"), ckpt_path=None)
    assert names_in(tmp_path / "run") == ["model-epoch=1-step=4.ckz", "model.ckz"]
    assert (tmp_path / "run/model.ckz").read_text() == "mine"


def test_saving_only_the_last_survives_a_kill(fork, tmp_path):
    callback = ours.Checkpoint(tmp_path / "run", save_top_k=0, save_last=True)
    fork(fit, tmp_path, 4, callback, Kill(2)).join()
    assert names_in(tmp_path / "run") == ["epoch=1-step=4.ckz"]


def test_a_lazy_module(tmp_path):
    model, callback = Model(), ours.Checkpoint()
    model.layer = torch.nn.LazyLinear(3)
    trainer_in(tmp_path, callback, ours.EMA(0.5), max_epochs=1).fit(model, DATA)
    averaged = ours.load_from_checkpoint(Model, callback.best_model_path, averaged=True)
    assert not torch.equal(averaged.layer.weight, model.layer.weight)


@pytest.mark.parametrize("save_last", [True, "link"])
def test_a_run_switches_from_ckpt(save_last, tmp_path):
    options = {"dirpath": tmp_path / "run", "monitor": "loss", "save_last": save_last}
    stock = ModelCheckpoint(save_top_k=2, **options)
    fit(tmp_path, 3, stock)
    assert ours.Checkpoint(**options).state_key == stock.state_key
    for epochs in (5, 6):
        _, trainer = fit(tmp_path, epochs, ours.Checkpoint(**options))
        assert trainer.ckpt_path is not None
        assert trainer.checkpoint_callback.best_model_path.endswith("epoch=1-step=4.ckpt")
    assert names_in(tmp_path / "run") == ["epoch=1-step=4.ckpt", "epoch=5-step=12.ckz"]


def test_last_is_the_newest_intact_checkpoint(tmp_path):
    directory = tmp_path / "run"
    fit(tmp_path, 3, ours.Checkpoint(directory, keep=2))
    newest = directory / "epoch=2-step=6.ckz"
    damaged = bytearray(newest.read_bytes())
    damaged[len(damaged) // 2] ^= 1
    newest.write_bytes(damaged)
    with pytest.warns(UserWarning, match="skipped the damaged"):
        _, trainer = fit(tmp_path, 3, ours.Checkpoint(directory, keep=2))
    assert trainer.ckpt_path == str(directory / "epoch=1-step=4.ckz")
    assert trainer.checkpoint_callback.last_model_path.endswith("step=6-v1.ckz")


def test_a_run_that_was_not_resumed_stays(tmp_path):
    for epochs in (2, 3):
        fit(tmp_path, epochs, ours.Checkpoint(tmp_path / "run"), ckpt_path=None)
    assert names_in(tmp_path / "run") == ["epoch=1-step=4.ckz", "epoch=2-step=6.ckz"]


def test_a_callback_that_is_used_again_starts_a_new_run(tmp_path):
    callback = ours.Checkpoint(tmp_path / "run", monitor="loss")
    for epochs in (3, 1):
        fit(tmp_path, epochs, callback, ckpt_path=None)
    assert names_in(tmp_path / "run") == [f"epoch={n}-step={2 * n + 2}.ckz" for n in range(3)]
    assert callback.best_model_path.endswith("epoch=0-step=2.ckz")


def test_training_does_not_resume_from_a_directory_of_weights(tmp_path):
    for epochs in (1, 2):
        weights = ours.Checkpoint(tmp_path / "weights", monitor="loss", save_weights_only=True)
        _, trainer = fit(tmp_path, epochs, ours.Checkpoint(tmp_path / "run"), weights)
    assert trainer.ckpt_path == str(tmp_path / "run/epoch=0-step=2.ckz")


def test_state_that_comes_back_inert_is_named(tmp_path):
    class Phase(pl.Callback):
        def state_dict(self):
            return {"kind": Kind.WIDE}

    fit(tmp_path, 1, ours.Checkpoint(), Phase())
    with pytest.warns(UserWarning, match=r"Kind as libckpt\.Inert"):
        fit(tmp_path, 2, ours.Checkpoint(), Phase())


def test_resuming_from_a_file_of_ones_own_goes_on_with_the_run(tmp_path):
    _, trainer = fit(tmp_path, 2, ours.Checkpoint(tmp_path / "run"))
    trainer.save_checkpoint(tmp_path / "preempted.ckpt")
    fit(tmp_path, 3, ours.Checkpoint(tmp_path / "run"), ckpt_path=tmp_path / "preempted.ckpt")
    assert names_in(tmp_path / "run") == ["epoch=2-step=6.ckz"]
    assert torch.load(tmp_path / "preempted.ckpt")["global_step"] == 4


def test_two_callbacks_share_a_directory(tmp_path):
    for epochs in (3, 5):
        best = ours.Checkpoint(tmp_path / "run", "best-{step}", "loss")
        fit(
            tmp_path,
            epochs,
            best,
            ours.Checkpoint(tmp_path / "run", "{step}", every_n_train_steps=1),
        )
    assert names_in(tmp_path / "run") == ["best-step=10.ckz", "best-step=4.ckz", "step=10.ckz"]


def test_removal_waits_for_the_replacing_save(tmp_path):
    class Failing(ours.CheckpointIO):
        def save_checkpoint(self, checkpoint, *arguments, **options):
            time.sleep(0.05)
            if checkpoint["epoch"] > 0:
                raise OSError("the disk is full")
            super().save_checkpoint(checkpoint, *arguments, **options)

    with pytest.raises(OSError, match="disk is full"):
        fit(tmp_path, 3, ours.Checkpoint(tmp_path / "run"), plugins=[AsyncCheckpointIO(Failing())])
    assert names_in(tmp_path / "run") == ["epoch=0-step=2.ckz"]


def test_a_converted_file_loads_in_stock_lightning(ckpt, tmp_path):
    model, trainer = fit(tmp_path, 2, ours.Checkpoint(monitor="loss"))
    ckpt("convert", trainer.checkpoint_callback.last_model_path, tmp_path / "stock.ckpt")
    loaded = Model.load_from_checkpoint(tmp_path / "stock.ckpt")
    assert_same_tree(loaded.state_dict(), model.state_dict())
    _, stock = fit(tmp_path, 3, ModelCheckpoint(monitor="loss"), ckpt_path=tmp_path / "stock.ckpt")
    assert stock.global_step == 6


def test_hyperparameters(tmp_path):
    trainer = trainer_in(tmp_path, ours.Checkpoint(), max_epochs=1)
    with pytest.raises(TypeError, match=r"^hyper_parameters/extra: cannot store"):
        trainer.fit(Model(extra=print), DATA)
    assert trainer.global_step == 0

    trainer = trainer_in(tmp_path, ours.Checkpoint(), max_epochs=1)
    trainer.fit(Model(5, Kind.WIDE), DATA)
    path = trainer.checkpoint_callback.best_model_path
    with pytest.raises(TypeError, match="register"):
        ours.load_from_checkpoint(Model, path)
    assert ours.load_from_checkpoint(Model, path, extra=1).hparams == {"width": 5, "extra": 1}


@pytest.mark.parametrize("weights_only", [False, True])
def test_the_ema_is_back_wherever_the_weights_are(weights_only, tmp_path):
    callback = ours.Checkpoint(save_weights_only=weights_only)
    trained, _ = fit(tmp_path, 2, callback, ours.EMA(0.5))
    path, average, raw = callback.best_model_path, trained.evaluated, trained.layer.weight.tolist()
    assert average != raw
    for stage in ("validate", "test", "predict"):
        for model, ckpt_path in ((Model(), path), (ours.load_from_checkpoint(Model, path), None)):
            trainer = trainer_in(
                tmp_path, ours.EMA(0.5), plugins=[ours.CheckpointIO()], logger=False
            )
            getattr(trainer, stage)(model, DATA, ckpt_path=ckpt_path)
            assert (model.evaluated, model.layer.weight.tolist()) == (average, raw)
    assert ours.load_from_checkpoint(Model, path, averaged=True).layer.weight.tolist() == average

    ema, model = ours.EMA(0.5), ours.load_from_checkpoint(Model, path)
    trainer = trainer_in(tmp_path, ema, max_epochs=1)
    trainer.validate(model, DATA, verbose=False)
    trainer.fit(model, DATA)
    assert ema.average.updates == 6


def test_evaluating_without_an_average_is_an_error(tmp_path):
    with pytest.raises(RuntimeError, match="neither trained nor restored"):
        trainer_in(tmp_path, ours.EMA()).test(Model(), DATA)
    _, plain = fit(tmp_path / "plain", 1, ours.Checkpoint())
    model, trainer = fit(tmp_path, 1, ours.Checkpoint(), ours.EMA())
    with pytest.raises(RuntimeError, match="neither trained nor restored"):
        trainer.test(model, DATA, ckpt_path=plain.checkpoint_callback.best_model_path)


def test_an_average_is_not_carried_over_to_other_weights(tmp_path):
    _, trainer = fit(tmp_path, 1, ours.Checkpoint(), ours.EMA())
    model = ours.load_from_checkpoint(Model, trainer.checkpoint_callback.best_model_path)
    model.load_state_dict(Model().state_dict())
    with pytest.raises(RuntimeError, match="neither trained nor restored"):
        trainer_in(tmp_path, ours.EMA()).test(model, DATA)

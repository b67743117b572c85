"""What `ckpt inspect` recognises and shows."""

import json
import shutil

import pytest
import torch


def roles(report):
    return {section["path"]: section["role"] for section in report["sections"]}


def by_path(report):
    return {row["path"]: row for row in report["tensors"]}


def findings(report):
    return [(finding["kind"], finding["path"]) for finding in report["findings"]]


def test_json_lists_every_path_and_counts_ties_once(ckpt, save):
    weight = torch.ones(3, 2, dtype=torch.bfloat16)
    report = ckpt.json("inspect", save({"embed.weight": weight, "head.weight": weight}))
    assert report["format"] == "pt"
    first, second = report["tensors"]
    assert (first["path"], first["dtype"]) == ("embed.weight", "bfloat16")
    assert (first["shape"], first["bytes"], second["bytes"]) == ([3, 2], 12, 12)
    assert second["tied_to"] == "embed.weight"
    assert (report["parameters"], report["bytes"], report["can_resume"]) == (6, 12, False)


def test_parts_of_a_hand_made_checkpoint(ckpt, save, training):
    report = ckpt.json("inspect", save(training))
    assert roles(report) == {
        "": "other",
        "net": "model",
        "ema": "average",
        "opt": "optimizer",
        "lr": "scheduler",
        "rng_state": "rng",
        "config": "hyperparameters",
    }
    assert (report["step"], report["can_resume"], report["findings"]) == (3, True, [])
    assert report["parameters"] == 4 * 8 + 8 + 12 * 72 + 16


@pytest.mark.parametrize(
    ("tree", "expected"),
    [
        ({"encoder": {"weight": torch.ones(2)}, "head": {"weight": torch.ones(2)}}, {"": "model"}),
        ({"w": torch.ones(2), "ema_decay": 0.9, "optimizer": "adam"}, {"": "model"}),
        (
            {"state_dict": {"fc.weight": torch.ones(2), "model_ema.fcweight": torch.ones(2)}},
            {"state_dict": "model", "state_dict/model_ema.": "average"},
        ),
        ({"fc.weight": torch.ones(2), "ema.conv.weight": torch.ones(3)}, {"": "model"}),
        ({"fc.weight": torch.ones(2), "graph": torch.eye(2).to_sparse()}, {"": "model"}),
        (
            {"app": {"G": {"w": torch.ones(2)}, "optim": {"state": {}, "param_groups": []}}},
            {"app/G": "model", "app/optim": "optimizer"},
        ),
        (
            {"model": torch.nn.Linear(2, 2), "opt": {"lr": 0.1}},
            {"model": "model", "opt": "hyperparameters"},
        ),
    ],
)
def test_roles(ckpt, save, tree, expected):
    assert roles(ckpt.json("inspect", save(tree))) == expected


@pytest.mark.filterwarnings("ignore")
def test_lightning_keeps_the_average_in_its_state_dict(ckpt, tmp_path):
    lightning = pytest.importorskip("lightning.pytorch")

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.save_hyperparameters({"width": 3})
            self.layer = torch.nn.Linear(3, 1)

        def training_step(self, batch):
            return self.layer(batch).sum()

        def configure_optimizers(self):
            optimizer = torch.optim.Adam(self.parameters())
            return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1)]

    trainer = lightning.Trainer(
        default_root_dir=tmp_path,
        accelerator="cpu",
        max_epochs=2,
        logger=False,
        enable_progress_bar=False,
        callbacks=[lightning.callbacks.WeightAveraging()],
    )
    trainer.fit(Model(), torch.utils.data.DataLoader(torch.randn(4, 3), batch_size=2))
    trainer.save_checkpoint(tmp_path / "slim.ckpt", weights_only=True)

    report = ckpt.json("inspect", trainer.checkpoint_callback.best_model_path)
    assert {
        "state_dict": "average",
        "current_model_state": "model",
        "optimizer_states/0": "optimizer",
        "lr_schedulers": "scheduler",
        "callbacks/WeightAveraging": "callback",
        "hyper_parameters": "hyperparameters",
    }.items() <= roles(report).items()
    assert report["framework"].startswith("Lightning")
    assert (report["step"], report["parameters"], report["can_resume"]) == (4, 4, True)
    assert by_path(report)["optimizer_states/0/state/1/exp_avg"]["parameter"] == "layer.bias"
    assert "weights only" in ckpt("inspect", tmp_path / "slim.ckpt").stdout


@pytest.mark.filterwarnings("ignore")
def test_a_trainer_directory(ckpt, tmp_path):
    transformers = pytest.importorskip("transformers")

    class Model(torch.nn.Linear):
        def forward(self, x):
            return {"loss": super().forward(x).sum()}

    arguments = transformers.TrainingArguments(tmp_path, max_steps=2, use_cpu=True, report_to=[])
    transformers.Trainer(Model(3, 2), arguments, train_dataset=[{"x": torch.ones(3)}]).train()
    report = ckpt.json("inspect", tmp_path / "checkpoint-2")
    assert roles(report) == {
        "model": "model",
        "optimizer": "optimizer",
        "scheduler": "scheduler",
        "rng_state": "rng",
        "trainer_state": "progress",
        "training_args": "hyperparameters",
    }
    assert (report["step"], report["can_resume"], report["findings"]) == (2, True, [])


def test_burn_optimizer_state_is_named_by_the_model_beside_it(ckpt, corpus, tmp_path):
    for part in ["model", "optim"]:
        shutil.copy(corpus / f"burn/v0.16-run-{part}-10.mpk", tmp_path / f"{part}-10.mpk")
    model = by_path(ckpt.json("inspect", tmp_path / "model-10.mpk"))
    report = ckpt.json("inspect", tmp_path / "optim-10.mpk")
    assert roles(report) == {"": "optimizer"}
    assert report["tensors"]
    for row in report["tensors"]:
        assert row["shape"] == model[row["parameter"]]["shape"]


def state_names(ckpt, save, choose):
    model = torch.nn.Sequential(torch.nn.Linear(2, 3), torch.nn.Linear(3, 3))
    optimizer = torch.optim.Adam(choose(model))
    model(torch.ones(2)).sum().backward()
    optimizer.step()
    report = ckpt.json("inspect", save({"model": model.state_dict(), "o": optimizer.state_dict()}))
    assert not report["findings"]
    return [row.get("parameter") for row in report["tensors"] if row["path"].endswith("/exp_avg")]


@pytest.mark.parametrize(
    ("choose", "expected"),
    [
        (lambda model: model.parameters(), ["0.weight", "0.bias", "1.weight", "1.bias"]),
        (lambda model: list(model.named_parameters())[::-2], ["1.bias", "0.bias"]),
        (lambda model: list(model.parameters())[::-1], [None, "1.weight", None, "0.weight"]),
        (lambda model: model[1].parameters(), ["1.weight", None]),
        (
            lambda model: [*model[0].requires_grad_(False).parameters(), *model[1].parameters()],
            ["1.weight", "1.bias"],
        ),
        (
            lambda model: [{"params": layer.parameters()} for layer in reversed(model)],
            ["1.weight", None, "0.weight", None],
        ),
    ],
)
def test_optimizer_state_is_named_only_where_that_can_be_known(ckpt, save, choose, expected):
    assert state_names(ckpt, save, choose) == expected


def test_summary_folds_layers_and_fits_a_screen(ckpt, save, training):
    path = save(training)
    text = ckpt("inspect", path).stdout
    for words in ["blocks.{0..11}.weight", "raw weights", "averaged weights", "can resume"]:
        assert words in text
    assert len(text.splitlines()) < 40
    everything = ckpt("inspect", path, "--all").stdout
    assert everything.index("blocks.2.weight") < everything.index("blocks.10.weight")
    assert "of blocks.11.bias" in everything


@pytest.mark.parametrize("nested", [False, True])
def test_thousands_of_unlike_names_fit_a_screen(ckpt, save, nested):
    tree = {f"{i:x}w": torch.ones(i) for i in range(1, 2000)}
    if nested:
        tree = {"step": 1} | {key: {"weight": value} for key, value in tree.items()}
    lines = ckpt("inspect", save(tree)).stdout.splitlines()
    assert len(lines) < 40
    assert any("more" in line for line in lines)


def test_depth_and_sort(ckpt, save):
    path = save({"a.x.w": torch.ones(1), "a.y.w": torch.ones(2), "b.x.w": torch.ones(9)})

    def labels(*options):
        table = ckpt("inspect", path, *options).stdout.split("\n\n")[1]
        return [line.split()[0] for line in table.splitlines()]

    assert labels("--depth", 1) == ["a.*", "b.*"]
    assert labels("--sort", "size") == ["b.x.w", "a.y.w", "a.x.w"]


def test_selection_prints_values(ckpt, save):
    path = save({"m": torch.tensor([[0.1, 2], [3, 4]]), "n": torch.tensor(2**62 + 1), "lr": 3e-4})
    assert ckpt("inspect", path, "--select", "lr").stdout == "lr = 0.0003\n"
    assert str(2**62 + 1) in ckpt("inspect", path, "--select", "n").stdout
    rows = ckpt("inspect", path, "--select", "m").stdout.splitlines()[1:]
    assert [row.split() for row in rows] == [["0.1", "2.0"], ["3.0", "4.0"]]
    assert ckpt.json("inspect", path, "--select", "m")["tensors"][0]["values"][1] == [3, 4]


def test_tensor_data_is_read_only_on_request_and_then_checked(ckpt, save):
    path = save({"w": torch.ones(100_000)})
    content = bytearray(path.read_bytes())
    content[300_000] ^= 1
    path.write_bytes(content)
    ckpt("inspect", path)
    for options in [["--stats"], ["--select", "w"]]:
        assert "w: " in ckpt("inspect", path, *options, status=2).stderr


def test_findings(ckpt, save, training):
    training["net"]["blocks.3.weight"][0, 0] = torch.nan
    training["net"]["blocks.4.weight"].zero_()
    training["net"]["blocks.4.bias"].zero_()
    training["opt"]["state"][2]["exp_avg"] = torch.ones(5, 5)
    training["ema"] = {"decay": 0.9, "shadow": {}}
    training["sample"] = torch.ones(100_000)[:4]
    path = save(training)
    assert findings(ckpt.json("inspect", path, "--stats")) == [
        ("nan", "net/blocks.3.weight"),
        ("all_zero", "net/blocks.4.weight"),
        ("orphan_state", "opt/state/2"),
        ("empty_average", "ema"),
        ("large_storage", "sample"),
    ]
    assert "net/blocks.3.weight: NaN" in ckpt("inspect", path, "--stats").stdout.splitlines()[1]


def test_views_that_use_up_their_storage_are_no_finding(ckpt, save):
    assert not ckpt.json("inspect", save(list(torch.ones(100_000).chunk(10))))["findings"]


def test_a_ckz_tells_of_nan_without_being_read(ckpt, save, tmp_path):
    ckpt("convert", save({"w": torch.tensor([1, torch.nan])}), tmp_path / "a.ckz")
    assert findings(ckpt.json("inspect", tmp_path / "a.ckz")) == [("nan", "w")]


def test_a_run_directory_and_its_latest(ckpt, save, tmp_path):
    for step in [2, 10]:
        save({"model": {"w": torch.ones(2)}, "step": step}, f"step-{step}.pt")
    assert "step-2.pt" in ckpt("inspect", tmp_path).stdout
    assert ckpt.json("inspect", f"{tmp_path}@latest")["step"] == 10
    assert "2 → 10" in ckpt("diff", f"{tmp_path}@2", f"{tmp_path}@latest", status=1).stdout


@pytest.mark.parametrize("tree", [{}, None, 3, [], torch.ones(2), torch.ones(2, device="meta")])
def test_any_root(ckpt, save, tree):
    path = save(tree)
    for command in [["inspect"], ["inspect", "--stats"], ["diff", path]]:
        assert ckpt(*command, path).stdout
        assert "tensors" in json.loads(ckpt(*command, path, "--json").stdout)


@pytest.mark.parametrize("part_first", [False, True])
def test_omegaconf_shows_only_its_content(ckpt, save, part_first):
    omegaconf = pytest.importorskip("omegaconf")

    def tree(width):
        config = omegaconf.OmegaConf.create({"net": {"width": width}, "sizes": [1, 2]})
        return dict([("cfg", config), ("part", config.net)][:: -1 if part_first else 1])

    first = save(tree(8))
    scalars = ckpt.json("inspect", first)["scalars"]
    assert scalars == {"cfg/net/width": 8, "cfg/sizes": [1, 2], "part/width": 8}
    assert "width = 8" in ckpt("inspect", first, "--select", "cfg/net/width").stdout
    changes = ckpt.json("diff", first, save(tree(9)), status=1)["scalars"]
    assert {row["path"] for row in changes} == {"cfg/net/width", "part/width"}

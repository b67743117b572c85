"""What `ckpt diff` pairs, and what it calls a difference."""

import argparse
import copy
from collections import OrderedDict

import pytest
import torch
from safetensors.torch import save_file


def statuses(report):
    rows = report["tensors"] + report["scalars"]
    return {row["path"]: row["status"] for row in rows if row["status"] != "same"}


def prefixed(prefix, weights):
    return {prefix + key: value for key, value in weights.items()}


@pytest.mark.parametrize("target", ["ckz", "safetensors", "mpk.gz"])
def test_a_conversion_equals_its_source(ckpt, save, training, tmp_path, target):
    source = save(training)
    ckpt("convert", source, tmp_path / f"copy.{target}")
    assert "no differences" in ckpt("diff", source, tmp_path / f"copy.{target}").stdout


def test_a_state_dict_equals_the_safetensors_of_it(ckpt, save, training, tmp_path):
    save_file(training["net"], tmp_path / "net.safetensors")
    ckpt("diff", save(training["net"]), tmp_path / "net.safetensors")


def test_every_kind_of_change(ckpt, save, training):
    later = copy.deepcopy(training)
    net = later["net"]
    net["blocks.7.weight"] *= 2
    net["blocks.1.weight"][0, 0] += 1e-3
    net["embed.weight"] = torch.ones(8, 5)
    net["embed.bias"] = net["embed.bias"].double()
    net["norm.gamma"] = net.pop("norm.weight")
    net["norm.beta"] = net.pop("norm.bias") + 1
    later["config"]["dropout"] = 0.2
    paths = save(training), save(later)
    assert statuses(ckpt.json("diff", *paths, status=1)) == {
        "net/blocks.1.weight": "changed",
        "net/blocks.7.weight": "changed",
        "net/embed.weight": "shape",
        "net/embed.bias": "dtype",
        "net/norm.gamma": "renamed",
        "net/norm.bias": "removed",
        "net/norm.beta": "added",
        "config/dropout": "changed",
    }
    text = ckpt("diff", *paths, status=1).stdout
    assert len(text.splitlines()) < 40
    assert "0.1 → 0.2" in text
    assert "net/norm.weight → net/norm.gamma" in text
    assert "blocks.7.weight" in text.split("largest movers")[1].splitlines()[1]
    assert "did not move" in text
    assert "opt/state/27/exp_avg_sq" in ckpt("diff", *paths, "--all", status=1).stdout
    assert ckpt("diff", *paths, "--quiet", status=1).stdout == ""


@pytest.mark.parametrize(
    ("left", "right"),
    [("module.", ""), ("", "_orig_mod."), ("module._orig_mod.", "_orig_mod.module.")],
)
def test_wrappers_are_no_difference_and_are_reported_once(ckpt, save, training, left, right):
    paths = [save({"model": prefixed(side, training["net"])}) for side in (left, right)]
    assert ckpt("diff", *paths).stdout.count("wrapper ignored") == 1
    report = ckpt.json("diff", *paths, "--select", f"model/{left}embed.*")
    assert [row["status"] for row in report["tensors"]] == ["same", "same"]


def test_a_new_prefix_is_one_renaming_and_values_are_still_compared(ckpt, save, training):
    moved = prefixed("backbone.", training["net"])
    moved["backbone.embed.bias"] = moved["backbone.embed.bias"] + 1
    report = ckpt.json("diff", save(training["net"]), save({"state_dict": moved}), status=1)
    assert report["renamings"] == [
        {"from": "", "to": "state_dict/backbone.", "count": len(moved), "wrapper": False}
    ]
    assert list(statuses(report).values()).count("changed") == 1


def test_one_layer_that_replaces_another_is_no_renaming(ckpt, save):
    shared = {"body.weight": torch.ones(2)}
    first, second = {"old.weight": torch.ones(3)}, {"new.weight": torch.zeros(3)}
    report = ckpt.json("diff", save(shared | first), save(shared | second), status=1)
    assert statuses(report) == {"old.weight": "removed", "new.weight": "added"}


def test_an_average_against_its_own_weights(ckpt, save, training):
    path = save(training)
    report = ckpt.json("diff", path, path, "--select-a", "net", "--select-b", "ema", status=1)
    assert statuses(report)["module.blocks.0.weight"] == "changed"
    assert "removed" not in statuses(report).values()


def test_selection_and_tolerance(ckpt, save):
    first = save({"w": torch.ones(4), "loss": 1.0, "step": 1})
    second = save({"w": torch.ones(4) + 1e-4, "loss": 1.0001, "step": 2})
    ckpt("diff", first, second, "--atol", 1e-3, status=1)
    ckpt("diff", first, second, "--atol", 1e-3, "--exclude", "step")
    ckpt("diff", first, second, "--rtol", 1e-3, "--select", "w")
    ckpt("diff", first, second, "--rtol", 1e-5, "--select", "w", status=1)
    assert "loss" in ckpt("diff", first, second, "--select", "los", status=2).stderr
    assert "--atol" in ckpt("diff", first, second, "--atol=-1", status=2).stderr


@pytest.mark.filterwarnings("ignore")
def test_values_that_are_easy_to_miss(ckpt, save):
    def tree(n):
        return {
            "args": argparse.Namespace(seed=n),
            "dtype": [torch.float16, torch.bfloat16][n],
            "sizes": [1] * (n + 1),
            "extra": [{}, None][n],
            "bits": torch.tensor([n], dtype=torch.uint8).view(torch.bits8),
            "meta": torch.ones(1, device=["cpu", "meta"][n]),
            "q": torch.quantize_per_tensor(torch.zeros(2), 0.1 + n, 0, torch.qint8),
        }

    changed = statuses(ckpt.json("diff", save(tree(0)), save(tree(1)), status=1))
    assert {path.split("/")[0] for path in changed} == set(tree(0))


def test_the_order_of_a_set_is_no_difference(ckpt, save):
    assert list({0, 8}) != list({8, 0})
    ckpt("diff", save({0, 8}), save({8, 0}))


def test_equal_hashes_settle_a_tensor_without_reading_it(ckpt, save, tmp_path):
    source = save({"w": torch.randn(100_000)})
    intact, damaged = tmp_path / "intact.ckz", tmp_path / "damaged.ckz"
    ckpt("convert", source, intact)
    content = bytearray(intact.read_bytes())
    content[len(content) // 2] ^= 1
    damaged.write_bytes(content)
    ckpt("diff", intact, damaged)
    assert "damaged.ckz" in ckpt("diff", source, damaged, status=2).stderr


def annotated(value, note):
    value.note = note
    return value


def network(activation=torch.nn.ReLU, dropout=0.1):
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(2, 2), activation(), torch.nn.Dropout(dropout))


@pytest.mark.parametrize(
    ("first", "second", "path"),
    [
        (network(), network(dropout=0.5), "~type/_modules/2/p"),
        (network(), network(torch.nn.Tanh), "~type/_modules/1"),
        ({"state": {0: 1}}, {"state": {"0": 1}}, "state/0/~key"),
        ({"a": [1]}, {"a": {0: 1}}, "a"),
        ({"a": [1]}, {"a": {1}}, "a"),
        (annotated(torch.ones(1), 1), annotated(torch.ones(1), 2), "~attributes/state/note"),
        (OrderedDict(), annotated(OrderedDict(), torch.ones(1)), "~type/note"),
    ],
)
def test_differences_beside_the_values(ckpt, save, first, second, path):
    assert list(statuses(ckpt.json("diff", save(first), save(second), status=1))) == [path]


def test_a_module_equals_its_state_dict_and_its_wrapped_self(ckpt, save):
    for other in [network(), network().state_dict(), torch.nn.DataParallel(network())]:
        ckpt("diff", save(network()), save(other))


@pytest.mark.parametrize("other", [{"a": None}, {"a": [3]}, {"a": [2, 3, 4]}, {}])
def test_a_selected_value_differs_when_its_parent_is_replaced(ckpt, save, other):
    ckpt("diff", save({"a": [1, 2]}), save(other), "--select", "a/1", status=1)


def test_long_values_are_shown_where_they_differ(ckpt, save):
    paths = [save({"data": "/mnt/corpora" * 9 + name}) for name in ["/train", "/valid"]]
    left, right = ckpt("diff", *paths, status=1).stdout.split("→")
    assert "/train" in left
    assert "/valid" in right

"""--like and --layout burn. real_burn.py proves that Burn computes the same from their results."""

import re

import numpy as np
import pytest
import torch
from burn.network import random_net
from burn.records import FIXTURES, read, read_burnpack, record, stored, values, write
from torch import nn

LAYOUT = ["--layout", "burn"]


@pytest.fixture
def convert(ckpt, tmp_path):
    """Gives the item of the record, or with `fails` the message."""

    def run(weights, *flags, like=None, fails=False):
        torch.save(weights, tmp_path / "in.pt")
        if like:
            flags = [*flags, "--like", write(tmp_path / "like.mpk", record(like))]
        out = tmp_path / "out.mpk"
        out.unlink(missing_ok=True)
        result = ckpt("convert", tmp_path / "in.pt", out, *flags, status=2 if fails else 0)
        assert out.exists() != fails
        return result.stderr if fails else read(out)["item"]

    return run


def place(*shape):
    return {"id": "0" * 13, "param": stored(np.zeros(shape, np.float32))}


def leaves(item, name=""):
    if isinstance(item, list):
        item = dict(enumerate(item))
    if item is None or "param" in item:
        return {name[1:]: item}
    return {k: v for key in item for k, v in leaves(item[key], f"{name}.{key}").items()}


def parameters(item):
    return {name: leaf for name, leaf in leaves(item).items() if leaf}


def test_like_keeps_the_tree_and_ids_and_replaces_the_values(convert):
    net, like = random_net(), read(FIXTURES / "model.mpk")["item"]
    item = convert(net.state_dict(), like=like)
    assert list(leaves(item)) == list(leaves(like))
    assert [p["id"] for p in parameters(item).values()] == [
        p["id"] for p in parameters(like).values()
    ]
    for name, expected in {
        "embed.weight": net.embed.weight,
        "square.weight": net.square.weight.T,
        "attention.key.weight": net.attention.in_proj_weight[4:8].T,
        "attention.value.bias": net.attention.in_proj_bias[8:],
        "conv2d.weight": net.conv2d.weight,
        "batch_norm.beta": net.batch_norm.bias,
        "batch_norm.running_var": net.batch_norm.running_var,
        "prelu.alpha": net.prelu.weight,
        "layers.1.weight": net.layers[2].weight.T,
    }.items():
        assert np.array_equal(values(leaves(item)[name]), expected.detach().numpy()), name


def test_layout_gives_the_same_parameters_without_a_record(convert):
    weights = random_net().state_dict()
    filled = parameters(convert(weights, "--like", FIXTURES / "model.bpk"))
    item = convert(weights, *LAYOUT, "--embedding", "embed", "--linear", "*")
    made = parameters(item)
    assert {n: p["param"] for n, p in made.items()} == {n: p["param"] for n, p in filled.items()}
    assert len({p["id"] for p in made.values()}) == len(made)
    assert all(re.fullmatch("[0-9a-v]{12}[02468acegikmoqsu]", p["id"]) for p in made.values())
    assert item["conv2d"]["stride"] == item["conv2d"]["dilation"] == [None, None]
    assert item["head"]["bias"] is None


def test_wrappers_and_pickled_modules_make_no_difference(convert):
    model = nn.Sequential(nn.Linear(2, 3), nn.ReLU(), nn.LayerNorm(3))
    expected = convert(model.state_dict(), *LAYOUT)
    wrapped = {f"module._orig_mod.{key}": value for key, value in model.state_dict().items()}
    for weights in [wrapped, model]:
        assert convert(weights, *LAYOUT) == expected
        assert convert(weights, like=expected) == expected


def test_layout_stops_at_a_matrix_that_could_be_either(convert):
    weights = {"wte.weight": torch.randn(5, 2), "h.0.q.weight": torch.randn(2, 2)}
    message = convert(weights, *LAYOUT, fails=True)
    assert all(word in message for word in [*weights, "--linear", "--embedding"])
    assert "wte" not in convert(weights, *LAYOUT, "--embedding", "wte", fails=True)
    assert "matches no" in convert(weights, *LAYOUT, "--linear", "typo", fails=True)
    assert "both" in convert(weights, *LAYOUT, "--linear", "*e*", "--embedding", "wte", fails=True)

    item = convert(weights, *LAYOUT, "--embedding", "wte.weight", "--linear", "h.*.q")
    assert np.array_equal(values(item["wte"]["weight"]), weights["wte.weight"].numpy())
    assert np.array_equal(values(item["h"][0]["q"]["weight"]), weights["h.0.q.weight"].numpy().T)


def test_like_settles_a_square_matrix_only_by_its_bias_field(convert):
    weight = torch.randn(3, 3)
    item = convert({"a.weight": weight}, like={"a": {"weight": place(3, 3), "bias": None}})
    assert np.array_equal(values(item["a"]["weight"]), weight.numpy().T)

    like = {"a": {"weight": place(3, 3)}}
    assert "--embedding" in convert({"a.weight": weight}, like=like, fails=True)
    item = convert({"a.weight": weight}, "--embedding", "a", like=like)
    assert np.array_equal(values(item["a"]["weight"]), weight.numpy())


def test_a_square_linear_is_not_guessed_among_ones_stored_the_other_way(convert):
    """As in GPT-2."""
    shapes = {"up.weight": (2, 8), "up.bias": (8,), "mix.weight": (2, 2), "mix.bias": (2,)}
    weights = {name: torch.randn(shape) for name, shape in shapes.items()}
    item = convert(weights, *LAYOUT, "--embedding", "mix")
    for name in ["up", "mix"]:
        assert np.array_equal(values(item[name]["weight"]), weights[f"{name}.weight"].numpy())
    assert "mix.weight" in convert(weights, *LAYOUT, "--linear", "*", fails=True)
    assert "mix.weight" in convert(weights, like=item, fails=True)


def test_like_looks_through_enum_variants_and_layers_without_weights(convert):
    like = {"blocks": [{"Relu": None}, {"Dense": {"weight": place(2, 3), "bias": None}}]}
    weight = torch.randn(3, 2)
    item = convert({"blocks.1.weight": weight}, like=like)
    assert np.array_equal(values(item["blocks"][1]["Dense"]["weight"]), weight.numpy().T)


def test_like_names_what_does_not_fit(convert):
    like = {"fc": {"weight": place(2, 3), "bias": None}}
    weight = torch.randn(3, 2)
    message = convert({"head.weight": weight}, like=like, fails=True)
    assert "nothing for fc.weight" in message
    assert "no place for head.weight" in message
    assert "fc.bias" in convert({"fc.weight": weight, "fc.bias": weight[0]}, like=like, fails=True)
    assert "fc.weight" in convert({"fc.weight": torch.randn(3, 4)}, like=like, fails=True)
    assert "fc.weight" in convert({"fc.weight": weight}, "--embedding", "fc", like=like, fails=True)


def test_layout_refuses_what_it_cannot_lay_out(convert):
    linear = nn.Linear(2, 3).state_dict()
    assert "--select" in convert({"model": linear, "epoch": 3}, *LAYOUT, fails=True)
    assert "weight" in convert({"model": linear, "epoch": 3}, *LAYOUT, "--select", "model")
    assert "recurrent" in convert(nn.LSTM(2, 2).state_dict(), *LAYOUT, fails=True)
    narrow = {"fc.scale": torch.ones(2).to(torch.float8_e5m2)}
    assert "fc/scale: Burn has no float8_e5m2" in convert(narrow, *LAYOUT, fails=True)


@pytest.mark.parametrize("flags", [LAYOUT, ["--like", FIXTURES / "model.bpk"]])
def test_burns_own_weights_are_not_transposed_again(ckpt, tmp_path, flags):
    ckpt("convert", FIXTURES / "model.mpk", tmp_path / "a.bpk", *flags)
    expected = read_burnpack(FIXTURES / "model.bpk")["tensors"]
    assert read_burnpack(tmp_path / "a.bpk")["tensors"] == expected

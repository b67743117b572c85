"""Prediction under the names and layouts that trainers use."""

import pytest
import torch
from support.trees import assert_same_tree

torch.manual_seed(0)
WEIGHTS = {
    f"layers.{layer}.attention.{part}_proj.weight": 0.02 * torch.randn(128, 128)
    for layer in range(4)
    for part in "qkvo"
}


def each(change, prefix=""):
    return {prefix + name: change(weight) for name, weight in WEIGHTS.items()}


def listed(change):
    return list(each(change).values())


def nudged(weight):
    return weight + 1e-6 * torch.randn_like(weight)


def adam(**extra):
    return {
        number: {"exp_avg": torch.randn_like(weight), "exp_avg_sq": torch.rand_like(weight)}
        | {name: change(weight) for name, change in extra.items()}
        for number, weight in enumerate(WEIGHTS.values())
    }


copy, half, bfloat16 = torch.clone, torch.Tensor.half, torch.Tensor.bfloat16

# A tree, and how the paths of the model and of what follows from it begin.
LAYOUTS = {
    "megatron": (
        {"optimizer": {"fp32_from_fp16_params": [listed(copy)]}, "model": {"lm": each(half)}},
        "model/",
        "optimizer/",
    ),
    "after frozen layers": (
        {"model": each(bfloat16), "optimizer": {"masters": listed(copy)[-3:]}},
        "model/",
        "optimizer/",
    ),
    "master among the moments": (
        {"model": each(bfloat16), "optimizer": {"state": adam(master_param=copy)}},
        "model/",
        "optimizer/state/7/master_param",
    ),
    "flattened masters": (
        {"module": each(bfloat16), "fp32_params": listed(lambda weight: weight.flatten().clone())},
        "module/",
        "fp32_params/",
    ),
    "main params": ({"main_params": each(copy), "model": each(bfloat16)}, "model/", "main_params/"),
    "timm": (
        {"state_dict_ema": each(nudged), "state_dict": each(copy)},
        "state_dict/",
        "state_dict_",
    ),
    "diffusers": (
        {"unet": each(copy), "ema": {"shadow_params": listed(nudged)}},
        "unet/",
        "ema/",
    ),
    "average of listed masters": (
        {"model": each(bfloat16), "optimizer": {"master": listed(copy)}, "ema": each(nudged)},
        "model/",
        "ema/",
    ),
    "latent diffusion": (
        {
            "state_dict": each(copy, "model.")
            | {"model_ema." + name.replace(".", ""): value for name, value in each(nudged).items()}
        },
        "state_dict/model.",
        "state_dict/model_ema.",
    ),
    "lightning": (
        {"state_dict": each(nudged), "current_model_state": each(copy)},
        "state_dict/",
        "current_model_state/",
    ),
    "stylegan": ({"G_ema": each(nudged), "G": each(copy)}, "G/", "G_ema/"),
    "dino": ({"teacher": each(nudged), "student": each(copy, "module.")}, "student/", "teacher/"),
    "dqn": ({"target_net": each(nudged), "policy_net": each(copy)}, "policy_net/", "target_net/"),
    "best so far": ({"best_model": each(copy), "model": each(copy)}, "model/", "best_model/"),
    "wrapped": (
        {"state": {"backup": each(copy), "model": each(copy)}},
        "state/model/",
        "state/backup/",
    ),
    "flat": (each(copy, "backup.") | each(copy, "model."), "model.", "backup."),
}


@pytest.fixture
def shares(ckpt, tmp_path):
    """Converts a tree to ckz and back, and gives each tensor's stored share of its bytes."""

    def convert(tree, name, *options):
        source, stored, back = (tmp_path / f"{name}.{end}" for end in ("pt", "ckz", "pth"))
        torch.save(tree, source)
        ckpt("convert", source, stored, *options)
        ckpt("convert", stored, back)
        assert_same_tree(torch.load(back), tree)
        tensors = ckpt.json("inspect", stored)["tensors"]
        return {tensor["path"]: tensor["stored_bytes"] / tensor["bytes"] for tensor in tensors}

    return convert


def beneath(found, start):
    return [share for path, share in found.items() if path.startswith(start)]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_copies_follow_the_model_which_stands_alone(shares, layout):
    tree, model, follower = LAYOUTS[layout]
    found = shares(tree, "state")
    assert min(beneath(found, model)) > 0.65
    assert max(beneath(found, follower)) < 0.55


@pytest.mark.parametrize("narrow", [half, bfloat16])
def test_a_pruned_master_follows_its_weights(shares, narrow):
    pruned = each(lambda weight: weight.where(weight.abs() > 0.01, 0))
    model = {name: narrow(weight) for name, weight in pruned.items()}
    assert max(beneath(shares({"model": model, "master": pruned}, "state"), "master/")) < 0.42


def test_a_base_serves_whatever_wraps_and_renames_its_tensors(shares, tmp_path):
    shares(WEIGHTS, "pretrained")
    base = ["--base", tmp_path / "pretrained.ckz"]
    adapted = {
        "base_model.model." + name.replace(".weight", ".base_layer.weight"): weight
        for name, weight in reversed(WEIGHTS.items())
    }
    adapter = {"lora_A.weight": torch.randn(128, 128)}
    found = shares({"model": adapted | adapter}, "lora", *base)
    assert max(beneath(found, "model/base_model.")) < 0.002
    assert max(shares({"model": each(nudged, "module.")}, "tuned", *base).values()) < 0.55

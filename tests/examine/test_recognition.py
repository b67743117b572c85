"""Labels and parameter counts of checkpoints as well-known code bases save them."""

import copy

import numpy as np
import pytest
import torch


def prefixed(prefix, weights):
    return {prefix + key: value for key, value in weights.items()}


def trained():
    model = torch.nn.Linear(3, 2)
    optimizer = torch.optim.Adam(model.parameters())
    model(torch.ones(3)).sum().backward()
    optimizer.step()
    return model.state_dict(), optimizer.state_dict()


WEIGHTS, OPTIMIZER = trained()
TWIN = copy.deepcopy(WEIGHTS)
# Each has a model of 8 parameters. After the tree come a path and its role.
LAYOUTS = {
    "best so far": ({"model": WEIGHTS, "best_model": TWIN}, "best_model", "other"),
    "gradients": ({"model": WEIGHTS, "grads": TWIN}, "grads", "other"),
    "replay": (
        {"actor": WEIGHTS, "replay": {"obs": torch.ones(9, 4)}, "step": 1},
        "replay",
        "other",
    ),
    "icefall": ({"model": WEIGHTS, "model_avg": TWIN}, "model_avg", "average"),
    "misleading name": ({"meta_learner": WEIGHTS, "step": 1}, "meta_learner", "model"),
    "compiled": ({"opt_model": WEIGHTS}, "opt_model", "model"),
    "numpy": ({"model": WEIGHTS, "np": np.random.RandomState(0).get_state()}, "np", "rng"),
    "detectron2": (
        {"model": WEIGHTS, "trainer": {"_trainer": {"optimizer": OPTIMIZER}}},
        "trainer/_trainer/optimizer",
        "optimizer",
    ),
    "flattened": (
        prefixed("model.", WEIGHTS) | prefixed("optimizer.state.0.", OPTIMIZER["state"][0]),
        "optimizer.",
        "optimizer",
    ),
    "ema-pytorch": (
        {
            "model": WEIGHTS,
            "ema": prefixed("online_model.", WEIGHTS) | prefixed("ema_model.", TWIN),
        },
        "ema/ema_model.",
        "average",
    ),
    "torch-ema": (
        {
            "model": WEIGHTS,
            "ema": {"shadow_params": [*TWIN.values()], "collected_params": [*WEIGHTS.values()]},
        },
        "ema",
        "average",
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(ckpt, save, layout):
    tree, path, role = LAYOUTS[layout]
    report = ckpt.json("inspect", save(tree))
    (section,) = [section for section in report["sections"] if section["path"] == path]
    assert section["role"] == role
    assert section["parameters"] == (8 if role in {"model", "average"} else 0)
    assert (report["parameters"], report["can_resume"]) == (8, role == "optimizer")


def test_buffers_are_no_parameters(ckpt, save):
    model = torch.nn.Sequential(
        torch.nn.utils.spectral_norm(torch.nn.Linear(4, 4)),
        torch.nn.utils.parametrizations.spectral_norm(torch.nn.Linear(4, 4)),
    )
    model.register_buffer("pe", torch.ones(10, 4))
    assert ckpt.json("inspect", save(model.state_dict()))["parameters"] == 40
    pickled = torch.nn.Linear(3, 2)
    pickled.register_buffer("any_name", torch.ones(5))
    assert ckpt.json("inspect", save(pickled))["parameters"] == 8

"""What LibTorch and TorchScript save opens as the state dicts that Python would have saved."""

import subprocess

import pytest
import torch
from support.trees import assert_same_tree

pytestmark = pytest.mark.filterwarnings("ignore:`torch.jit")


@pytest.fixture(scope="module")
def archives(build_directory, tmp_path_factory):
    directory = tmp_path_factory.mktemp("archives")
    subprocess.run([build_directory / "tests/torch_formats/write_archives", directory], check=True)
    return directory


@pytest.fixture
def load(archives, converted):
    return lambda name: torch.load(converted(archives / name, "pt"), weights_only=True)


def trainer():
    layers = {"unused": torch.nn.Linear(1, 1), "fc": torch.nn.Linear(3, 4)}
    model = torch.nn.ModuleDict(layers | {"norm": torch.nn.BatchNorm1d(4)})
    groups = [{"params": layer.parameters()} for layer in model.values()]
    groups[-1]["lr"] = 0.01
    return model, torch.optim.AdamW(groups, lr=0.1)


def test_module_and_optimizer_match_the_same_training_in_python(load):
    model, optimizer = trainer()
    model.load_state_dict(load("initial.pt"))
    batch, ones = load("tensors.pt").values()
    assert_same_tree(ones, torch.ones(2, dtype=torch.uint16))
    for _ in range(2):
        optimizer.zero_grad()
        hidden = model.fc(batch)
        (hidden * model.norm(hidden)).sin().sum().backward()
        optimizer.step()
    torch.testing.assert_close(load("model.pt"), model.state_dict(), atol=1e-4, rtol=1e-3)

    _, restored = trainer()
    restored.load_state_dict(load("optimizer.pt"))
    actual, expected = restored.state_dict(), optimizer.state_dict()
    assert list(actual["state"]) == [2, 3, 4, 5]
    torch.testing.assert_close(actual["state"], expected["state"], atol=1e-4, rtol=1e-3)
    assert actual["param_groups"] == expected["param_groups"]


def test_an_archive_of_several_parts_keeps_them_apart(load):
    expected = {"model": load("model.pt"), "optimizer": load("optimizer.pt"), "step": 2}
    assert_same_tree(load("all.pt"), expected)


def test_traced_module_with_a_constant(ckpt, converted, tmp_path):
    class Shifted(torch.nn.Sequential):
        def forward(self, x):
            return super().forward(x) + torch.tensor([1.0, 2.0])

    model = Shifted(torch.nn.Sequential(torch.nn.Linear(2, 2, bias=False)))
    with pytest.warns(torch.jit.TracerWarning):
        torch.jit.trace(model, torch.ones(2)).save(tmp_path / "traced.pt")
    assert ckpt.json("inspect", tmp_path / "traced.pt")["format"] == "torchscript"
    expected = {"0.0.weight": model[0][0].weight, "CONSTANTS.c0": torch.tensor([1.0, 2.0])}
    torch.testing.assert_close(torch.load(converted(tmp_path / "traced.pt", "pt")), expected)

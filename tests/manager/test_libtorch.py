"""Runs the adapter's own tests, and passes training back and forth between Python and C++."""

import os
import subprocess

import pytest
import torch

OPTIONS = {
    "SGD": {"lr": 0.1, "momentum": 0.9, "nesterov": True},
    "Adam": {"lr": 0.1, "amsgrad": True, "weight_decay": 0.1},
    "AdamW": {"lr": 0.1, "betas": (0.8, 0.9)},
    "Adagrad": {"lr": 0.1, "lr_decay": 0.1},
    "RMSprop": {"lr": 0.02, "momentum": 0.5, "centered": True},
    "LBFGS": {"lr": 0.3, "max_iter": 2, "history_size": 3},
}


class Trainer:
    """The network of libtorch_test.cpp."""

    def __init__(self, kind, seed=0, **options):
        torch.manual_seed(seed)
        self.net = torch.nn.ModuleDict({"layer": torch.nn.Linear(4, 4)})
        self.net.layer.register_buffer("count", torch.tensor(0))
        self.optimizer = getattr(torch.optim, kind)(self.net.parameters(), **options)

    def loss(self):
        self.optimizer.zero_grad()
        inputs = torch.arange(32.0).sin().view(8, 4)
        outputs = (inputs @ self.net.layer.weight + self.net.layer.bias).tanh()
        loss = (outputs - inputs.flip(1) / 2).square().mean()
        loss.backward()
        return loss

    def train(self, steps):
        for _ in range(steps):
            self.net.layer.count += 1
            self.optimizer.step(self.loss)
        return self


@pytest.fixture(scope="module")
def exchange(tmp_path_factory, build_directory):
    """A directory in which C++ has gone on from Python's files, and the result of its tests."""
    directory = tmp_path_factory.mktemp("exchange")
    for kind, options in OPTIONS.items():
        trainer = Trainer(kind, **options).train(2)
        state = {"model": trainer.net.state_dict(), "optimizer": trainer.optimizer.state_dict()}
        torch.save(state, directory / f"{kind}-python.pt")
    result = subprocess.run(
        [build_directory / "tests/manager/libtorch_tests", "--gtest_brief=1"],
        env={**os.environ, "CKPT_EXCHANGE": str(directory)},
        capture_output=True,
        text=True,
        check=False,
    )
    return directory, result


def test_the_adapter(exchange):
    _, result = exchange
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize("kind", OPTIONS)
def test_training_goes_from_python_to_cpp_and_back(exchange, kind):
    directory, _ = exchange
    state = torch.load(directory / f"{kind}-cpp.pt", weights_only=True)
    assert state["optimizer"]["param_groups"][0]["param_names"] == ["layer.weight", "layer.bias"]
    resumed = Trainer(kind, seed=1)
    resumed.net.load_state_dict(state["model"])
    resumed.optimizer.load_state_dict(state["optimizer"])

    straight = Trainer(kind, **OPTIONS[kind]).train(6)
    torch.testing.assert_close(resumed.train(2).net.state_dict(), straight.net.state_dict())

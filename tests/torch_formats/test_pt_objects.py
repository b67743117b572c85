"""Python's objects are kept without being run, and written back unchanged."""

import argparse
import collections
import dataclasses
import datetime
import enum
import functools
import os
import pathlib

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from support.trees import assert_same_tree

Point = collections.namedtuple("Point", "x y")


class Colour(enum.Enum):
    RED = 1


class Settings(dict):
    pass


class History(list):
    pass


class Tagged(torch.Tensor):
    pass


@dataclasses.dataclass
class Outer:
    @dataclasses.dataclass
    class Inner:
        value: object

    inner: Inner


@dataclasses.dataclass
class Keyworded:
    size: int

    def __new__(cls, *, size):
        return super().__new__(cls)

    def __getnewargs_ex__(self):
        return (), {"size": self.size}


class Network(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = torch.nn.Embedding(5, 4)
        self.body = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.BatchNorm1d(4))
        self.again = self.body[0]
        self.head = torch.nn.Linear(4, 5, bias=False)
        self.head.weight = self.embed.weight
        self.register_buffer("scale", torch.tensor(2.0), persistent=False)
        self.finish = self.scaled  # A cycle.

    def scaled(self, x):
        return x * self.scale

    def forward(self, x):
        return self.finish(self.head(self.again(self.body(self.embed(x)))))


@pytest.mark.parametrize("protocol", [1, 2, 3, 4, 5])
def test_objects(rewritten, protocol):
    tree = [argparse.Namespace(lr=0.1), pathlib.Path("a/b"), Colour.RED, Point(1, 2), range(3)]
    tree += [Settings(a=1), Settings(), History([1, 2]), Outer(Outer.Inner(3)), Outer.Inner, int]
    tree += [collections.deque([1], 4), collections.defaultdict(list, a=[1]), frozenset([1]), b""]
    tree += [collections.Counter("aab"), datetime.datetime(2020, 1, 2), torch.__version__]
    tree += [{Colour.RED: 1, int: 2}, functools.reduce, np.dtype(">i2")]
    tree += [Keyworded(size=2)] if protocol > 1 else []
    assert_same_tree(rewritten(tree, False, ["ckz"], pickle_protocol=protocol), tree)


@pytest.mark.parametrize("protocol", [2, 4])
@pytest.mark.parametrize("through", [[], ["ckz"]])
def test_cycles_and_sharing(rewritten, protocol, through):
    ring, settings, space = ([],), Settings(), argparse.Namespace()
    ring[0].append(ring)
    settings["self"] = settings.attribute = settings
    space.children = [argparse.Namespace(parent=space)]
    tree = [ring, settings, space, space]
    ring, settings, space, same = rewritten(tree, False, through, pickle_protocol=protocol)
    assert ring[0][0] is ring
    assert type(settings) is Settings
    assert settings["self"] is settings.attribute is settings
    assert space.children[0].parent is space is same


def test_nothing_is_run(ckpt, saved, converted, tmp_path):
    class Maker:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    path = converted(saved(Maker()), "ckz", "pt")
    assert not (tmp_path / "made").exists()
    torch.load(path, weights_only=False)
    assert (tmp_path / "made").exists()


def test_tensor_subclass(rewritten):
    tensor = torch.arange(3.0).as_subclass(Tagged)
    tensor.tag = "x"
    loaded = rewritten(tensor, weights_only=False, through=["ckz"])
    assert_same_tree(loaded, tensor)
    assert loaded.tag == "x"


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize("through", [[], ["ckz"], ["safetensors"]])
@pytest.mark.filterwarnings("ignore:Couldn't retrieve source")
def test_whole_module_is_written_back(rewritten, zipped, through):
    model = Network().eval()
    tree = {"model": model, "same": model, "optimizer": torch.optim.SGD(model.parameters())}
    loaded = rewritten(tree, False, through, _use_new_zipfile_serialization=zipped)
    copy = loaded["model"]
    assert_same_tree(copy.state_dict(keep_vars=True), model.state_dict(keep_vars=True))
    assert torch.equal(copy(torch.arange(5)), model(torch.arange(5)))
    assert copy is loaded["same"] is copy.finish.__self__
    assert copy.head.weight is copy.embed.weight is loaded["optimizer"].param_groups[0]["params"][0]


def test_whole_module_shows_as_its_state_dict(saved, converted):
    model = Network()
    path = saved({"model": model, "epoch": 3})
    exported = load_file(converted(path, "safetensors", options=["--select", "model"]))
    for name, tensor in model.state_dict().items():
        assert torch.equal(exported[name], tensor)


def test_whole_module_without_some_weights_becomes_a_state_dict(saved, converted):
    model = Network()
    path = converted(saved(model), "pt", options=["--exclude", "body.*"])
    assert list(torch.load(path)) == [key for key in model.state_dict() if "body" not in key]


def test_submodule_that_is_saved_twice_stays_shared(rewritten):
    model = Network()
    head, copy = rewritten([model.head, model], weights_only=False)
    assert head is copy.head
    assert_same_tree(copy.state_dict(), model.state_dict())


def test_lightning_checkpoint_comes_back(converted, tmp_path):
    import lightning
    from lightning.pytorch.demos.boring_classes import BoringModel

    trainer = lightning.Trainer(
        default_root_dir=tmp_path, max_steps=2, logger=False, enable_progress_bar=False
    )
    trainer.fit(model := BoringModel())
    trainer.save_checkpoint(tmp_path / "a.ckpt")
    path = converted(tmp_path / "a.ckpt", "ckz", "ckpt")
    assert_same_tree(torch.load(path), torch.load(tmp_path / "a.ckpt"))
    assert_same_tree(BoringModel.load_from_checkpoint(path).state_dict(), model.state_dict())

"""What goes in comes back, and nothing that a file names is run."""

import argparse
import collections
import dataclasses
import enum
import io
import os
import pathlib
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support.trees import assert_same_tree, tensor_bytes

import libckpt


def saved_bytes(value, format="ckz"):
    file = io.BytesIO()
    libckpt.save(value, file, format=format)
    return file.getvalue()


def round_trip(value, format="ckz"):
    return libckpt.load(io.BytesIO(saved_bytes(value, format)))


def everyday_state():
    model = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.BatchNorm1d(4))
    return {
        "model": model.state_dict(),
        7: (None, True, -(2**70), 2**63, -0.0, float("nan"), "é\udcff", b"\0\xff", 1 + 2j),
        (1, "a"): [{1, 2}, frozenset("a"), bytearray(b"ab"), collections.deque([1], 3)],
        "counter": collections.Counter("hello"),
        "default": collections.defaultdict(list, a=[1]),
        "arguments": argparse.Namespace(lr=0.1, out=pathlib.Path("a/b")),
        "torch": [torch.bfloat16, torch.Size([2]), torch.device("cpu"), torch.sparse_coo],
        "parameter": torch.nn.Parameter(torch.randn(2)),
        "views": [
            torch.randn(4, 6).t()[::2],
            torch.ones(1).expand(3),
            torch.randn(2).cfloat().conj(),
        ],
        "edges": [torch.tensor(1.5, requires_grad=True), torch.empty(0, 3), torch.tensor([True])],
        "numpy": [np.arange(6.0).reshape(2, 3).T, np.arange(4)[::-1], np.float64(2), np.bool_(1)],
        "odd": [
            np.array(["a", "bc"]),
            np.zeros(2, "i2,f4"),
            np.datetime64("2020-01"),
            np.str_("x"),
        ],
        "dtypes": [np.dtype("f2"), np.array(3), np.zeros((0, 2)), np.array([1j])],
    }


@pytest.mark.parametrize("format", ["ckz", "pt"])
def test_everyday_values_come_back(format):
    state = everyday_state()
    loaded = round_trip(state, format)
    assert_same_tree(loaded, state)
    assert loaded["default"].default_factory is list


def test_files_cross_over_with_pytorch(ckpt, tmp_path):
    state = everyday_state()
    libckpt.save(state, tmp_path / "ours.ckz")
    ckpt("convert", tmp_path / "ours.ckz", tmp_path / "ours.pt")
    assert_same_tree(torch.load(tmp_path / "ours.pt", weights_only=False), state)
    torch.save(state, tmp_path / "theirs.pt")
    assert_same_tree(libckpt.load(tmp_path / "theirs.pt"), state)


scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.binary()
trees = st.recursive(
    scalars,
    lambda inner: (
        st.lists(inner)
        | st.lists(inner).map(tuple)
        | st.dictionaries(st.text() | st.integers(), inner)
    ),
)


@given(trees)
def test_any_plain_tree_comes_back(tree):
    assert_same_tree(round_trip(tree), tree)


@pytest.mark.filterwarnings("ignore:ComplexHalf")
def test_every_dtype_keeps_its_bits():
    dtypes = {value for value in vars(torch).values() if isinstance(value, torch.dtype)}
    bits = torch.randint(2, (3, 32), dtype=torch.uint8)
    state = {
        str(dtype): bits.view(dtype) for dtype in dtypes if not str(dtype).startswith("torch.q")
    }
    for name, tensor in round_trip(state).items():
        assert (tensor.dtype, tensor.shape) == (state[name].dtype, state[name].shape)
        assert tensor_bytes(tensor.view(torch.uint8)) == tensor_bytes(bits)


@pytest.mark.filterwarnings("ignore")
def test_sparse_quantized_and_meta_tensors():
    dense = torch.randn(4, 6).relu()
    scales, zeros = torch.rand(4) + 0.1, torch.arange(4)
    state = [dense.to_sparse(), dense.to_sparse_csr(), dense.to_sparse_bsc((2, 2))]
    state += [
        torch.quantize_per_tensor(dense, 0.1, 3, kind) for kind in (torch.qint32, torch.quint4x2)
    ]
    state += [torch.quantize_per_channel(dense, scales, zeros, 0, torch.quint8)]
    for loaded, original in zip(round_trip(state), state, strict=True):
        assert (loaded.layout, loaded.dtype) == (original.layout, original.dtype)
        plain = torch.dequantize if original.is_quantized else torch.Tensor.to_dense
        assert torch.equal(plain(loaded), plain(original))
    meta = round_trip(torch.empty(2, 5, device="meta"))
    assert (meta.is_meta, meta.shape) == (True, (2, 5))


def test_arrays_of_objects_and_of_the_other_byte_order():
    objects, swapped = round_trip([np.array([[{"a": 1}, None]]), np.arange(3, dtype=">f4")])
    assert (objects.dtype, objects.tolist()) == (object, [[{"a": 1}, None]])
    assert (swapped.dtype.str, swapped.tolist()) == (">f4", [0, 1, 2])


def test_ties_sharing_and_cycles():
    weight, shared, inner = torch.randn(3), [1], []
    state = {"a": weight, "same": weight, "tied": weight.detach(), "equal": weight.clone()}
    state |= {"x": shared, "y": shared, "tuple": (inner,), "space": argparse.Namespace()}
    inner.append(state["tuple"])
    state["self"] = state["space"].owner = state
    loaded = round_trip(state)
    assert loaded["a"] is loaded["same"]
    assert loaded["a"].data_ptr() == loaded["tied"].data_ptr() != loaded["equal"].data_ptr()
    assert loaded["x"] is loaded["y"]
    assert loaded["self"] is loaded["space"].owner is loaded
    assert loaded["tuple"][0][0] is loaded["tuple"]


def test_results_are_ordinary():
    tensor, array = round_trip([torch.ones(2), np.ones(2)])
    assert tensor.resize_(1000).fill_(3).sum() == 3000
    assert array.flags.writeable
    assert array.flags.owndata


def test_enums_dataclasses_and_classes_are_revived_only_when_registered():
    class Color(enum.IntEnum):
        NONE = 0

    @dataclasses.dataclass(frozen=True, slots=True)
    class Config:
        color: Color
        kind: type

    class Layer:
        pass

    config = Config(Color.NONE, Layer)
    inert = round_trip(config)
    assert isinstance(inert, libckpt.Inert)
    assert inert.name.endswith("Config")
    assert inert.state[0].arguments == (0,)
    for kind in (Color, Config, Layer):
        libckpt.register(kind)
    for revived in (round_trip(config), round_trip(inert)):
        assert revived == config
        assert revived.color is Color.NONE


@pytest.mark.parametrize("value", [object(), lambda: 0, os.getcwd, torch.nn.ReLU(), np.ma.ones(1)])
def test_any_other_type_is_an_error_that_names_its_path(value, tmp_path):
    with pytest.raises(TypeError, match=r"^hooks/1/a~1b: cannot store"):
        libckpt.save({"hooks": [0, {"a/b": value}]}, tmp_path / "a.ckz")
    assert not list(tmp_path.iterdir())


def test_too_deep_a_value_is_an_error():
    nested = []
    for _ in range(100_000):
        nested = [nested]
    with pytest.raises(ValueError, match="too deeply"):
        libckpt.save(nested, io.BytesIO())


def test_a_pickle_is_never_run(tmp_path):
    class Call:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    torch.save({"call": Call(), "w": torch.ones(1)}, tmp_path / "a.pt")
    for source in (tmp_path / "a.pt", io.BytesIO(pickle.dumps({"call": Call()}))):
        assert libckpt.load(source)["call"].name == "mkdir"
    assert not (tmp_path / "made").exists()


def test_a_pickled_module_gives_its_weights(tmp_path):
    model = torch.nn.Sequential(torch.nn.Linear(2, 2))
    torch.save(model, tmp_path / "whole.pt")
    torch.testing.assert_close(libckpt.load(tmp_path / "whole.pt"), model.state_dict())


def sizes_in(source):
    return sorted(tensor.nbytes for tensor in libckpt.open(source).tensors.values())


@pytest.mark.filterwarnings("ignore")
def test_what_ckpt_reads_loads(corpus):
    files = [path for path in sorted(corpus.rglob("*")) if path.is_file()]
    readable = [
        path
        for path in files
        if subprocess.run(["ckpt", "verify", path], capture_output=True).returncode == 0
    ]
    assert len(readable) > 20
    for path in readable:
        assert sizes_in(io.BytesIO(saved_bytes(libckpt.load(path)))) == sizes_in(path), path


def test_numpy_alone(tmp_path):
    libckpt.save({"w": torch.arange(3.0)}, tmp_path / "torch.ckz")
    script = """
import sys
sys.modules["torch"] = None
import libckpt, numpy as np
assert libckpt.load("torch.ckz")["w"].tolist() == [0, 1, 2]
state = {"w": np.ones(3)}
with libckpt.Manager("run", {"state": state}) as run:
    run.save(1)
    drawn, state["w"][:] = np.random.rand(), 0
    assert run.resume().step == 1
assert state["w"].sum() == 3 and np.random.rand() == drawn
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)

import argparse
import collections
import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from support.headers import entry, join_file, split_file
from support.trees import assert_same_tree, tensor_bytes

DTYPES = [
    getattr(torch, name)
    for name in """uint8 int8 uint16 int16 uint32 int32 uint64 int64 float16 bfloat16 float32
    float64 complex64 float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz
    float8_e8m0fnu""".split()  # noqa: SIM905
]


@st.composite
def any_tensor(draw):
    dtype = draw(st.sampled_from(DTYPES))
    shape = draw(st.lists(st.integers(0, 4), max_size=3))
    tensor = torch.empty(shape, dtype=dtype)
    if size := tensor.nbytes:
        raw = bytearray(draw(st.binary(min_size=size, max_size=size)))
        tensor = torch.frombuffer(raw, dtype=dtype).reshape(shape).clone()
    return tensor


names = st.text(max_size=6)
state_dicts = st.dictionaries(names, any_tensor(), max_size=6)
scalars = st.none() | st.booleans() | st.integers() | st.floats() | names | st.binary(max_size=4)
trees = st.recursive(
    any_tensor() | scalars,
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.tuples(inner, inner)
        | st.dictionaries(names | st.integers(0, 2) | st.sampled_from(["0", "a/b"]), inner)
    ),
    max_leaves=8,
)


def metadata_of(path):
    with safe_open(path, "pt") as file:
        return file.metadata()


def assert_same_tensors(actual, expected):
    assert_same_tree(dict(sorted(actual.items())), dict(sorted(expected.items())))


@given(state_dicts)
def test_reads_what_the_library_writes(ckpt, tmp_path, state):
    save_file(state, tmp_path / "a.safetensors")
    ckpt("convert", tmp_path / "a.safetensors", "--to", "pt", "--force")
    assert_same_tensors(torch.load(tmp_path / "a.pt"), state)


@given(state_dicts)
def test_the_library_reads_what_we_write(ckpt, tmp_path, state):
    torch.save(state, tmp_path / "a.pt")
    ckpt("convert", tmp_path / "a.pt", "--to", "safetensors", "--force")
    assert_same_tensors(load_file(tmp_path / "a.safetensors"), state)
    header, data = split_file(tmp_path / "a.safetensors")
    assert header.pop("__metadata__")["format"] == "pt"
    assert ((tmp_path / "a.safetensors").stat().st_size - len(data)) % 8 == 0
    for name, tensor in state.items():
        assert header[name]["data_offsets"][0] % tensor.itemsize == 0


@given(trees)
def test_any_tree_comes_back(through, tree):
    assert_same_tree(through(tree, via=["safetensors"]), tree)


def test_python_values_attributes_and_missing_dtypes_come_back(through):
    tree = {
        "weight": torch.nn.Parameter(torch.ones(2)),
        "__metadata__": torch.ones(1),
        "a/b": torch.zeros(1),
        "a": {"b": torch.ones(3), "wide": torch.randn(2, dtype=torch.complex128)},
        "\udc80": torch.ones(4),
        "array": np.arange(3.0),
        "counts": collections.Counter("aab"),
        "args": argparse.Namespace(rate=0.1),
    }
    assert_same_tree(through(tree, via=["safetensors"]), tree)


def test_a_dtype_that_other_readers_would_misread_is_refused(through):
    state = {"filter": torch.randn(2, dtype=torch.complex128)}
    error = through(state, via=["safetensors"], status=2)
    assert all(word in error for word in ("filter", "complex128", "--dtype complex64"))
    narrowed = through(state, "--dtype", "complex64", via=["safetensors"])
    assert_same_tree(narrowed, {"filter": state["filter"].to(torch.complex64)})


def test_four_bit_floats_are_pairs_as_in_pytorch(ckpt, tmp_path):
    pairs = torch.arange(6, dtype=torch.uint8).reshape(2, 3).view(torch.float4_e2m1fn_x2)
    save_file({"w": pairs}, tmp_path / "a.safetensors")
    ckpt("convert", tmp_path / "a.safetensors", tmp_path / "b.pt")
    assert_same_tree(torch.load(tmp_path / "b.pt"), {"w": pairs})
    ckpt("convert", tmp_path / "b.pt", tmp_path / "c.safetensors")
    assert split_file(tmp_path / "c.safetensors") == split_file(tmp_path / "a.safetensors")


@pytest.mark.parametrize(
    "metadata", [None, {"format": "pt"}, {"format": "np", "é": '"\n'}, {"libckpt.tree": "mine"}]
)
def test_foreign_metadata_survives(ckpt, tmp_path, metadata):
    save_file({"w": torch.ones(2)}, tmp_path / "a.safetensors", metadata)
    ckpt("convert", tmp_path / "a.safetensors", tmp_path / "b.ckz")
    ckpt("convert", tmp_path / "b.ckz", tmp_path / "c.safetensors")
    ckpt("convert", tmp_path / "c.safetensors", tmp_path / "d.ckz")
    assert (tmp_path / "d.ckz").read_bytes() == (tmp_path / "b.ckz").read_bytes()
    if "libckpt.tree" not in (metadata or {}):
        assert metadata_of(tmp_path / "c.safetensors") == metadata


@pytest.fixture
def exported(ckpt, tmp_path, training_state):
    torch.save(training_state, tmp_path / "state.pt")
    ckpt("convert", tmp_path / "state.pt", "--to", "safetensors")
    return tmp_path / "state.safetensors"


def load_through_ckpt(ckpt, path):
    ckpt("convert", path, path.with_name("back.pt"), "--force")
    return torch.load(path.with_name("back.pt"))


def test_tied_names_are_all_there_and_tied_again(ckpt, exported):
    assert {"model/0.weight", "model/2.weight"} <= load_file(exported).keys()
    model = load_through_ckpt(ckpt, exported)["model"]
    assert model["0.weight"].data_ptr() == model["2.weight"].data_ptr()


def resave(path, edit):
    tensors = {name: tensor.clone() for name, tensor in load_file(path).items()}
    edit(tensors)
    save_file(tensors, path, metadata_of(path))
    return tensors


def test_saving_again_with_the_library_keeps_the_tree(ckpt, exported, training_state):
    resave(exported, lambda tensors: None)
    assert_same_tree(load_through_ckpt(ckpt, exported), training_state)


@pytest.mark.parametrize(
    "edit",
    [
        lambda tensors: tensors.update(added=torch.ones(2)),
        lambda tensors: tensors.pop("model/0.bias"),
        lambda tensors: tensors.update(renamed=tensors.pop("model/0.bias")),
        lambda tensors: tensors.update(rng=tensors["rng"].view(torch.int8)),
        lambda tensors: tensors.update(rng=tensors["rng"].reshape(4, 4)),
    ],
)
def test_a_tree_that_no_longer_fits_gives_way_to_the_tensors(ckpt, exported, edit):
    tensors = resave(exported, edit)
    assert_same_tensors(load_through_ckpt(ckpt, exported), tensors)


@pytest.mark.parametrize("in_place", [False, True])
def test_changing_one_tied_copy_unties_it(ckpt, exported, training_state, in_place):
    weight = training_state["model"]["0.weight"]
    if in_place:
        before, _, after = exported.read_bytes().rpartition(tensor_bytes(weight))
        exported.write_bytes(before + tensor_bytes(weight + 1) + after)
        assert "tied" in ckpt("inspect", exported, "--stats", status=2).stderr
    else:
        resave(exported, lambda tensors: tensors["model/2.weight"].add_(1))
    model = load_through_ckpt(ckpt, exported)["model"]
    assert_same_tree([model["0.weight"], model["2.weight"]], [weight, weight + 1])


def test_no_flipped_header_bit_changes_the_tree(ckpt, tmp_path):
    tree = {"a": {"w": torch.ones(2)}, "step": 7}
    torch.save(tree, tmp_path / "a.pt")
    path = tmp_path / "a.safetensors"
    ckpt("convert", tmp_path / "a.pt", path)
    intact = path.read_bytes()
    for position in range(0, intact.rindex(b"]"), 3):
        if intact.find(b'"format"') <= position < intact.find(b',"libckpt'):
            continue  # The file's own metadata is not part of the tree.
        damaged = bytearray(intact)
        damaged[position] ^= 1 << position % 8
        path.write_bytes(damaged)
        assert path.name in ckpt("convert", path, tmp_path / "b.pt", status=2).stderr


ONE = json.dumps(entry("U8", [1], 0, 1))


@pytest.mark.parametrize(
    "header",
    [
        f' \n{{ "w": {ONE} }}  ',
        f'{{"__metadata__": null, "w": {ONE}}}',
        f'{{"w": {ONE}, "w": {ONE}}}',
        {"w": {"extra": [], **entry("U8", [1], 0, 1)}},
    ],
)
def test_accepts_what_the_library_accepts(ckpt, tmp_path, header):
    path = join_file(tmp_path / "a.safetensors", header, b"\5")
    assert_same_tree(load_through_ckpt(ckpt, path), load_file(path))


@pytest.mark.parametrize(
    ("header", "cause"),
    [
        ({"a": entry("U8", [4], 0, 4), "b": entry("U8", [4], 0, 4)}, "overlap"),
        ({"a": entry("U8", [1], 0, 1), "b": entry("U8", [2], 2, 4)}, "gap"),
        ({"a": entry("U8", [3], 0, 3)}, "follow its last tensor"),
        ({"a": entry("U8", [5], 0, 5)}, "truncated"),
        ({"a": entry("F32", [2], 0, 4)}, "do not fit"),
        ({"a": entry("F4", [7], 0, 4)}, "do not fit"),
        ({"a": entry("F32", [2**62, 4], 0, 4)}, "too large"),
        ({"a": entry("U8", [-4], 0, 4)}, "shape"),
        ({"a": entry("U8", [4], 4, 0)}, "data_offsets"),
        ({"a": entry("F128", [4], 0, 4)}, "F128"),
        ({"__metadata__": {"step": 1}, "a": entry("U8", [4], 0, 4)}, "__metadata__"),
        (f'{{"a": {ONE}, "a": {json.dumps(entry("U8", [3], 1, 4))}}}', "two tensors"),
    ],
)
def test_a_malformed_header_names_its_fault(ckpt, tmp_path, header, cause):
    path = join_file(tmp_path / "a.safetensors", header, bytes(4))
    assert cause in ckpt("convert", path, "--to", "ckz", status=2).stderr

"""NumPy's values, in its own files and in pickles, against NumPy itself."""

import collections
import pickle

import numpy as np
import pytest
import torch
from support.trees import assert_same_tree

CODES = ["b1", "u1", "u2", "u4", "u8", "i1", "i2", "i4", "i8", "f2", "f4", "f8", "c8", "c16"]
RECORD = np.dtype([("it's é", "<i2", (2,)), ("b", [("c", ">f4"), ("d", "S3")])])
OTHERS = {
    "text": np.array(["a", "bcé"]),
    "dates": np.array([["2020-01-02", "2021-01-01"]] * 3, "M8[D]").T,
    "records": np.ones(3, RECORD),
    "long": np.zeros(2, np.longdouble),
    "objects": np.array({"lr": 0.1, "sizes": [1, 2]}),
}


def random_arrays(seed, count=80):
    rng = np.random.default_rng(seed)
    arrays = {}
    for number in range(count):
        shape = rng.choice([0, 1, 2, 3, 7], rng.integers(4), p=[0.04, 0.24, 0.24, 0.24, 0.24])
        dtype = rng.choice(["<", ">"]) + rng.choice(CODES)
        array = np.asarray(rng.integers(0, 100, shape)).astype(dtype)
        arrays[f"group/{number}~"] = array.transpose(rng.permutation(array.ndim))
    return arrays | {"large": rng.random((300, 500)).T}


def native(arrays):
    return {key: array.astype(array.dtype.newbyteorder("=")) for key, array in arrays.items()}


def assert_same_others(actual):
    for key, array in OTHERS.items():
        assert actual[key].dtype == array.dtype, key
        assert np.array_equal(actual[key], array), key


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz(converted, tmp_path, save):
    save(tmp_path / "a.npz", **(arrays := random_arrays(0)))
    tensors = torch.load(converted(tmp_path / "a.npz", "pt"))
    assert_same_tree({key: tensor.numpy() for key, tensor in tensors.items()}, native(arrays))
    assert_same_tree(dict(np.load(converted(tmp_path / "a.npz", "ckz", "npz"))), native(arrays))


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_npy(converted, tmp_path, version):
    array = np.arange(24, dtype=">f4").reshape(2, 3, 4).T
    with (tmp_path / "a.npy").open("wb") as file:
        np.lib.format.write_array(file, array, version)
    assert np.array_equal(torch.load(converted(tmp_path / "a.npy", "pt")), array)
    assert np.array_equal(np.load(converted(tmp_path / "a.npy", "npz"))["arr_0"], array)


def test_arrays_that_are_not_numbers(converted, tmp_path):
    np.savez(tmp_path / "a.npz", **OTHERS)
    assert_same_others(torch.load(converted(tmp_path / "a.npz", "pt"), weights_only=False))
    again = np.load(converted(tmp_path / "a.npz", "ckz", "npz", "npz"), allow_pickle=True)
    assert again.files == list(OTHERS)
    assert_same_others(again)


def test_npz_without_arrays(saved, converted, tmp_path):
    np.savez(tmp_path / "a.npz")
    assert np.load(converted(tmp_path / "a.npz", "pt", "npz")).files == []
    path = converted(saved({"step": 3}), "npz")
    assert np.load(path).files == []
    assert torch.load(converted(path, "pt")) == {"step": 3}


@pytest.mark.parametrize("protocol", [1, 2, 3, 4, 5])
def test_values_in_pickles(rewritten, protocol):
    arrays = random_arrays(protocol)
    scalars = [np.dtype(code).type(1) for code in CODES] + [np.str_("a")]
    shared = np.arange(3)
    tree = [arrays, scalars, OTHERS, [shared, shared], np.random.RandomState(0).get_state()]
    loaded = rewritten(tree, False, ["ckz"], pickle_protocol=protocol)
    assert_same_tree(loaded[0], native(arrays))
    assert_same_tree(loaded[1], scalars)
    assert_same_others(loaded[2])
    assert loaded[3][0] is loaded[3][1]
    assert_same_tree(loaded[4], tree[4])


def test_pickled_values_load_with_the_same_safe_globals(rewritten):
    tree = [np.arange(3.0), np.float64(2)]
    multiarray = np._core.multiarray
    allowed = [multiarray._reconstruct, multiarray.scalar, np.ndarray, np.dtype]
    with torch.serialization.safe_globals([*allowed, np.dtypes.Float64DType]):
        assert_same_tree(rewritten(tree), tree)


def test_large_pickled_array(converted, tmp_path):
    tree = {"before": 1, "array": np.arange(5_000_000, dtype=np.float32), "after": np.ones(2)}
    (tmp_path / "a.pkl").write_bytes(pickle.dumps(tree))
    assert_same_tree(torch.load(converted(tmp_path / "a.pkl", "pt"), weights_only=False), tree)


def test_npz_shows_only_arrays_and_gives_the_tree_back(saved, converted):
    weight = torch.randn(2, 3)
    model = collections.OrderedDict(weight=weight, tied=weight.detach())
    tree = {"model": model, "model/weight": torch.ones(1), 0: [torch.zeros(()), "x"], "step": 3}
    path = converted(saved(tree), "npz")
    arrays = np.load(path)
    assert arrays.files == ["model/weight", "model/tied", "arr_0", "0/0"]
    assert np.array_equal(arrays["model/tied"], weight)
    loaded = torch.load(converted(path, "pt"))
    assert_same_tree(loaded, tree)
    assert loaded["model"]["tied"].data_ptr() == loaded["model"]["weight"].data_ptr()


def test_npz_refuses_other_dtypes_before_writing(ckpt, saved, converted):
    source = saved({"first": torch.ones(10**6), "model": {"w": torch.ones(2).bfloat16()}})
    result = ckpt("convert", source, "-", "--to", "npz", status=2)
    assert result.stdout == ""
    for words in ("model/w", "bfloat16", "--dtype float32", "--exclude"):
        assert words in result.stderr
    cast = converted(source, "npz", options=["--dtype", "float32"])
    assert np.load(cast)["model/w"].tolist() == [1, 1]


def test_a_tree_without_tensors_is_an_empty_npz_that_still_holds_it(ckpt, tmp_path):
    torch.save({"step": 1, "losses": [0.5]}, tmp_path / "a.pt")
    ckpt("convert", tmp_path / "a.pt", "--to", "npz")
    ckpt("convert", tmp_path / "a.npz", tmp_path / "b.pt")
    with np.load(tmp_path / "a.npz") as arrays:
        assert not arrays.files
    assert torch.load(tmp_path / "b.pt") == {"step": 1, "losses": [0.5]}

"""The figures of `inspect --stats` and `diff`, against NumPy in float64."""

import numpy as np
import pytest
import torch

FLOATS = [
    torch.float64,
    torch.float32,
    torch.float16,
    torch.bfloat16,
    torch.float8_e4m3fn,
    torch.float8_e4m3fnuz,
    torch.float8_e5m2,
    torch.float8_e5m2fnuz,
]
INTEGERS = [torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
# Around a vector, a block and a piece.
SIZES = [1, 7, 67, 2049, 300_001]
BITS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def samples(seed):
    torch.manual_seed(seed)
    tree = {}
    for dtype in FLOATS + INTEGERS:
        for size in SIZES:
            values = torch.randn(size, dtype=torch.float64) * torch.linspace(1e-3, 20, size)
            tree[f"{dtype}{size}"] = values.round() > 0 if dtype == torch.bool else values.to(dtype)
    tree["transposed"] = torch.randn(300, 500).T
    tree["complex"] = torch.randn(1000, dtype=torch.complex64)
    return tree


def as_float64(tensor):
    return (torch.view_as_real(tensor) if tensor.is_complex() else tensor).double().numpy().ravel()


def ordinals(tensor):
    """Numbers the values of a float dtype in order, from their bits."""
    flat = (torch.view_as_real(tensor) if tensor.is_complex() else tensor).contiguous().flatten()
    bits = flat.view(BITS[flat.itemsize]).numpy().astype(np.int64)
    magnitudes = bits & (2 ** (8 * flat.itemsize - 1) - 1)
    return np.where(bits < 0, -magnitudes, magnitudes).astype(np.longdouble)


def test_statistics(ckpt, save):
    tree = samples(0)
    tree["offset"] = torch.randn(500_000, dtype=torch.float64) + 1e9
    tree["extreme"] = torch.tensor([-1e-320, 0, 5e-324, 1e150], dtype=torch.float64)
    tree["constant"] = torch.full((5000,), 0.1, dtype=torch.float64)
    tree["holes"] = torch.randn(200_000)
    tree["holes"][::7] = torch.nan
    tree["holes"][:5000] = -torch.inf
    path = save(tree)
    report = ckpt.json("inspect", path, "--stats", "--threads", 1)
    assert report == ckpt.json("inspect", path, "--stats", "--threads", 5)
    assert len(report["tensors"]) == len(tree)
    for row in report["tensors"]:
        values = as_float64(tree[row["path"]])
        finite = values[np.isfinite(values)]
        assert (row["nan"], row["inf"]) == (np.isnan(values).sum(), np.isinf(values).sum())
        assert (row["min"], row["max"]) == (finite.min(), finite.max())
        assert row["zeros"] == (finite == 0).sum()
        assert (row["mean"], row["std"]) == pytest.approx((finite.mean(), finite.std()), rel=1e-7)
        start, width, counts = row["histogram"].values()
        bins = np.floor(finite / width) - start / width
        assert counts == np.bincount(bins.astype(int)).tolist(), row["path"]


@pytest.mark.parametrize("tensor", [torch.empty(0), torch.full((3,), torch.nan)])
def test_no_finite_values_give_no_figures(ckpt, save, tensor):
    (row,) = ckpt.json("inspect", save(tensor), "--stats")["tensors"]
    assert [row[name] for name in ["min", "max", "mean", "std"]] == [None] * 4
    assert row["nan"] == tensor.numel()


def test_distances(ckpt, save):
    first, second = samples(1), samples(2)
    for key, tensor in second.items():
        tensor[1::3] = first[key][1::3]
    arguments = ["diff", save(first), save(second), "--atol", 0.5, "--rtol", 0.25]
    report = ckpt.json(*arguments, "--threads", 1, status=1)
    assert report == ckpt.json(*arguments, "--threads", 5, status=1)
    assert len(report["tensors"]) == len(first)
    for row in report["tensors"]:
        left, right = first[row["path"]], second[row["path"]]
        a, b = as_float64(left), as_float64(right)
        assert row["changed_share"] == (a != b).mean()
        assert row["beyond_tolerance"] == (~np.isclose(a, b, atol=0.5, rtol=0.25)).sum()
        assert row["max_abs"] == np.abs(a - b).max()
        if left.dtype not in INTEGERS:
            assert row["max_ulps"] == float(np.abs(ordinals(left) - ordinals(right)).max())
        if a.any() and b.any():
            norm = np.linalg.norm
            assert row["relative_l2"] == pytest.approx(norm(a - b) / norm(a), rel=1e-10)
            assert row["cosine"] == pytest.approx(a @ b / norm(a) / norm(b), rel=1e-10)


def test_rounding_moves_at_most_half_an_ulp_of_the_coarser_dtype(ckpt, save):
    torch.manual_seed(0)
    weights = torch.randn(200_000)
    (row,) = ckpt.json("diff", save(weights), save(weights.bfloat16()), status=1)["tensors"]
    assert row["status"] == "dtype"
    assert 0.49 < row["max_ulps"] <= 0.5
    assert row["max_abs"] == (weights - weights.bfloat16()).abs().max().item()


@pytest.mark.parametrize(("dtype", "value"), [(torch.int64, -(2**63)), (torch.uint64, 2**64 - 2)])
def test_wide_integers_compare_exactly(ckpt, save, dtype, value):
    paths = [save(torch.tensor([5, value + step], dtype=dtype)) for step in [0, 1]]
    (row,) = ckpt.json("diff", *paths, status=1)["tensors"]
    assert (row["changed"], row["max_abs"]) == (1, 1)


def test_equal_nans_are_equal_and_new_ones_pass_no_tolerance(ckpt, save):
    nan, inf = torch.nan, torch.inf
    first = save({"w": torch.tensor([nan, inf, 0.0, 1]), "loss": nan})
    ckpt("diff", first, save({"w": torch.tensor([-nan, inf, -0.0, 1]), "loss": nan}))
    second = save({"w": torch.tensor([nan, -inf, nan, 3]), "loss": nan})
    (row,) = ckpt.json("diff", first, second, "--atol", 1e30, status=1)["tensors"]
    assert (row["changed"], row["non_finite"], row["max_abs"]) == (3, 2, 2)

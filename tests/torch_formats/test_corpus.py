"""Files that other projects wrote."""

import csv

import pytest
import torch
from support.trees import assert_same_tree


def expectations(corpus):
    with (corpus / "expected.tsv").open() as table:
        return {row["file"]: row for row in csv.DictReader(table, delimiter="\t")}


def test_every_file_gives_its_figures(ckpt, corpus):
    for name, expected in expectations(corpus).items():
        tensors = ckpt.json("inspect", corpus / name, "--stats")["tensors"]
        counts = [torch.Size(tensor["shape"]).numel() for tensor in tensors]
        total = sum(
            (tensor.get("mean") or 0) * (count - tensor["nan"] - tensor["inf"])
            for tensor, count in zip(tensors, counts, strict=True)
            if count
        )
        assert len(tensors) == int(expected["tensors"]), name
        assert sum(counts) == int(expected["elements"]), name
        assert total == pytest.approx(float(expected["sum"]), abs=1e-5), name


@pytest.mark.parametrize(
    ("name", "words"),
    [("torch/tch-rs_2019_foo.pt", "TorchScript"), ("burn/v0.8-mnist-f32.bin", "Burn")],
)
def test_the_others_are_refused_by_name(ckpt, corpus, name, words):
    assert words in ckpt("inspect", corpus / name, status=2).stderr


@pytest.mark.filterwarnings("ignore:Detected pickle protocol")
def test_what_pytorch_loads_safely_is_the_same_after_converting(corpus, converted):
    compared = 0
    for name in expectations(corpus):
        if not name.startswith("torch/"):
            continue
        path = converted(corpus / name, "pt")
        try:
            expected = torch.load(corpus / name, weights_only=True, map_location="cpu")
        except Exception:
            continue
        assert_same_tree(torch.load(path, weights_only=True, mmap=True), expected, name)
        compared += 1
    assert compared >= 10

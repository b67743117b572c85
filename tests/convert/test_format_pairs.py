"""What holds for every format that convert writes."""

import itertools
import os

import pytest
import torch
from support.trees import assert_same_tree

FORMATS = ["ckz", "pt", "safetensors", "npz", "mpk", "mpk.gz", "json", "json.gz", "bpk"]
CHECKSUMMED = ["ckz", "pt", "npz", "mpk.gz", "json.gz"]


@pytest.mark.parametrize("formats", list(itertools.product(FORMATS, repeat=2)), ids="-".join)
def test_every_pair_returns_the_training_state(through, training_state, formats):
    result = through(training_state, via=formats)
    assert_same_tree(result, training_state)
    assert result["model"]["0.weight"].data_ptr() == result["model"]["2.weight"].data_ptr()


@pytest.fixture(scope="module")
def intact(ckpt, tmp_path_factory):
    """The bytes of one checkpoint in each format. Nearly all of them are a tensor's."""
    folder = tmp_path_factory.mktemp("formats")
    torch.manual_seed(0)
    torch.save({"model": {"w": torch.randn(20_000)}, "step": 1}, folder / "source")
    for form in FORMATS:
        ckpt("convert", folder / "source", folder / f"a.{form}")
    return {form: (folder / f"a.{form}").read_bytes() for form in FORMATS}


@pytest.fixture
def refusal(ckpt, tmp_path):
    """Converts bytes that must not convert, and returns the message."""

    def convert(name, content):
        (tmp_path / name).write_bytes(content)
        error = ckpt("convert", tmp_path / name, tmp_path / "result.ckz", status=2).stderr
        assert name in error
        assert os.listdir(tmp_path) == [name]
        return error

    return convert


@pytest.mark.parametrize("form", FORMATS)
def test_a_truncated_file_is_damage(ckpt, refusal, intact, tmp_path, form):
    size = len(intact[form])
    for length in (5, 100, size // 2, size - 2):
        refusal(f"a.{form}", intact[form][:length])
        ckpt("verify", tmp_path / f"a.{form}", status=1)


@pytest.mark.parametrize("form", CHECKSUMMED)
def test_a_flipped_bit_is_damage(ckpt, refusal, intact, tmp_path, form):
    for tenth in range(2, 9):
        damaged = bytearray(intact[form])
        damaged[len(damaged) * tenth // 10] ^= 1 << tenth % 8
        refusal(f"a.{form}", damaged)
        ckpt("verify", tmp_path / f"a.{form}", status=1)


def test_damage_outside_a_view_is_found(refusal, tmp_path):
    torch.save({"view": torch.full([20_000], 7, dtype=torch.uint8)[:4]}, tmp_path / "a.pt")
    damaged = bytearray((tmp_path / "a.pt").read_bytes())
    damaged[len(damaged) // 2] ^= 1
    assert "CRC" in refusal("a.pt", damaged)


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:ab\nsize 9\n", "Git LFS"),
        (b"<!DOCTYPE html>\n<html><body>Sign in</body></html>", "HTML"),
    ],
    ids=["empty", "lfs", "html"],
)
def test_what_is_no_checkpoint_is_named(refusal, form, content, cause):
    assert cause in refusal(f"a.{form}", content)

"""A reader written from docs/format.md alone gets back what PyTorch saved."""

import re
import struct
from pathlib import Path

import pytest
import torch
import xxhash
from container import plain_reader
from support.trees import tensor_bytes


def state(step):
    """Calls for every method and predictor of the format."""
    torch.manual_seed(0)
    weights = [torch.randn(300, 250) * 0.02 + step * 1e-6 * torch.randn(300, 250) for _ in "abc"]
    tied = weights[0].bfloat16()
    noise = torch.randn(40_000)
    return {
        "model": {"a": tied, "tied": tied, "b": weights[1].half(), "c": weights[2]},
        "master": {"a": weights[0], "b": weights[1]},
        "ema": {"c": weights[2] + 1e-6 * torch.randn(300, 250)},
        "others": {
            "noise": noise,
            "copy": noise.clone(),
            "squares": torch.randn(30_000) ** 2 * torch.randn(30_000).exp(),
            "sparse": torch.randn(50_001).relu(),
            "double": torch.randn(5000, dtype=torch.float64),
            "complex": torch.randn(999, dtype=torch.complex64),
            "float8": torch.randn(4000).to(torch.float8_e4m3fn),
            "positions": torch.arange(20_000),
            "seven values": torch.randint(7, (9000,), dtype=torch.uint8) * 31,
            "mask": torch.rand(7001) < 0.5,
            "nan": torch.tensor([1, float("nan"), float("inf")]),
            "infinity": torch.tensor(float("-inf")),
            "empty": torch.empty(0, 3),
        },
        0: (None, True, -(2**70), 2**63, 0.1, "\ud800é" * 200, b"\xff", [{1}]),
    }


def assert_read_as(file, actual, expected):
    if isinstance(expected, torch.Tensor):
        assert (f"torch.{actual.dtype}", actual.shape) == (str(expected.dtype), [*expected.shape])
        assert file.bytes_of(actual) == tensor_bytes(expected)
    elif isinstance(expected, dict):
        assert list(actual) == list(expected)
        for key, value in expected.items():
            assert_read_as(file, actual[key], value)
    else:
        assert actual == expected


@pytest.fixture(scope="module")
def run(ckpt, tmp_path_factory):
    directory = tmp_path_factory.mktemp("run")
    for step, options in [(0, ()), (1, ("--base", directory / "0.ckz"))]:
        torch.save(state(step), directory / f"{step}.pt")
        ckpt("convert", directory / f"{step}.pt", "--to", "ckz", *options)
    return directory


def test_a_plain_reader_reads_every_feature(run):
    plain_reader.used.clear()
    for step in (0, 1):
        file = plain_reader.File(run / f"{step}.ckz")
        assert_read_as(file, file.root, state(step))
        assert re.fullmatch("PTC+IE", file.check_front())
    assert set(plain_reader.used) >= {
        *(f"method {n}" for n in range(5)),
        *(f"predictor {n}" for n in range(5)),
        *(f"tier of {n}" for n in (1, 2, 3)),
        *(f"width {n}" for n in (0, 1, 2, 4, 8)),
        *(f"{flag} {n}" for flag in ("compressed", "in base") for n in (0, 1)),
        "sparse",
    }


def test_the_index_notes_ties_and_non_finite_values(run):
    file = plain_reader.File(run / "0.ckz")
    assert file.root["model"]["tied"].blob == file.root["model"]["a"].blob
    others = file.root["others"]
    assert others["copy"].blob != others["noise"].blob
    assert [file.finiteness(others[key]) for key in ("noise", "infinity", "nan")] == [0, 1, 2]


def test_the_example_header_is_what_a_plain_file_starts_with(ckpt, tmp_path):
    page = (Path(__file__).parents[2] / "docs/format.md").read_text()
    example = bytes.fromhex(re.search(r"^    (89434b5a.*)$", page, re.MULTILINE)[1])
    torch.save({}, tmp_path / "a.pt")
    ckpt("convert", tmp_path / "a.pt", "--to", "ckz")
    assert (tmp_path / "a.ckz").read_bytes().startswith(example)


def with_header_field(source, offset, value, destination):
    data = bytearray(source.read_bytes())
    struct.pack_into("<I", data, offset, value)
    struct.pack_into("<I", data, 20, xxhash.xxh3_64_intdigest(bytes(data[:20])) & 0xFFFFFFFF)
    destination.write_bytes(data)
    return destination


@pytest.mark.parametrize(("offset", "value", "cause"), [(8, 2, "version 2"), (12, 0x101, "0x100")])
def test_a_newer_file_is_refused_as_such(ckpt, run, tmp_path, offset, value, cause):
    newer = with_header_field(run / "0.ckz", offset, value, tmp_path / "newer.ckz")
    for command, status in [("inspect", 2), ("verify", 1)]:
        message = ckpt(command, newer, status=status).stderr
        assert all(words in message for words in ("newer.ckz", cause, "newer libckpt"))


def test_unknown_optional_flags_are_ignored(ckpt, run, tmp_path):
    flagged = with_header_field(run / "0.ckz", 16, 0x8001, tmp_path / "flagged.ckz")
    assert "ok" in ckpt("verify", flagged).stdout

"""A reader written from docs/format.md alone gets back what PyTorch saved."""

import re
import struct
from pathlib import Path

import msgpack
import pytest
import torch
import xxhash
from container import plain_reader
from container.features import FEATURES, state
from limits import crafted
from support.trees import tensor_bytes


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
    assert set(plain_reader.used) >= FEATURES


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


def test_unknown_records_and_keys_are_checked_and_skipped(ckpt, tmp_path):
    table = crafted.ladder(2, 2, ["a"])
    prologue = {"later": [1], "metadata": crafted.EMPTY_MAP}
    file = crafted.with_record(crafted.ckz_start(), b"P", msgpack.packb(prologue))
    file = crafted.with_record(crafted.with_record(file, b"X", b"before"), b"T", table)
    index = prologue | {"fragments": [[table, len(file)]], "blobs": b"", "chunks": b""}
    file = crafted.with_index(crafted.with_record(file, b"X", b"after"), msgpack.packb(index))
    later, plain = tmp_path / "later.ckz", tmp_path / "plain.ckz"
    plain.write_bytes(crafted.ckz(table))
    later.write_bytes(file)
    ckpt("diff", later, plain)
    flipped = [file.replace(word, word.upper()) for word in (b"before", b"after")]
    for data, status in [(file, 0), (flipped[0], 1), (flipped[1], 1)]:
        later.write_bytes(data)
        ckpt("verify", later, status=status)
        ckpt("verify", "-", input=data, text=False, status=status)

"""Any tree goes into Burn's formats and comes back, and damage never passes for values."""

import collections
import gzip
import os
import random
import resource
import zlib

import numpy as np
import pytest
import torch
from burn.records import FIXTURES, FORMATS, RECORDS, read, record, stored, values, write
from support.trees import assert_same_tree


def awkward_tree():
    torch.manual_seed(0)
    model = torch.nn.Linear(3, 2)
    tied = torch.randn(5)
    dtypes = [torch.bool, torch.bfloat16, torch.int64, torch.complex64, torch.float8_e4m3fn]
    return {
        "model": model.state_dict(),
        "state": {0: {"step": torch.tensor(3.0)}, "0": None, (1, "a"): 2**80, 1.5: b"\xff"},
        "tied": [tied, tied],
        "parameter": model.weight,
        "dtypes": tuple(torch.arange(4.0).to(dtype) for dtype in dtypes),
        "empty": [torch.zeros(0, 3), torch.zeros(0), {}, [], ""],
        "others": [{1, 2}, float("nan"), -0.0, torch.float16, collections.Counter(a=1), "\ud800\n"],
        "lookalike": {"bytes": [1, 2], "shape": [2], "dtype": "U8"},
        "a/b.c": torch.randn(300, 200),
    }


@pytest.mark.parametrize("extension", FORMATS)
def test_any_tree_comes_back(ckpt, tmp_path, extension):
    torch.save(awkward_tree(), tmp_path / "a.pt")
    ckpt("convert", tmp_path / "a.pt", "--to", extension)
    ckpt("convert", tmp_path / f"a.{extension}", tmp_path / "b.pt")
    back = torch.load(tmp_path / "b.pt", weights_only=False)
    assert_same_tree(back, awkward_tree())
    assert back["tied"][0] is back["tied"][1]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("extension", ["mpk.gz", "json", "bpk"])
def test_tensors_inside_attributes_come_back(ckpt, tmp_path, extension):
    scales, zeros = torch.tensor([0.1, 0.2]), torch.tensor([1, 2])
    quantized = torch.quantize_per_channel(torch.randn(2, 3), scales, zeros, 0, torch.qint8)
    torch.save({"q": quantized}, tmp_path / "a.pt")
    ckpt("convert", tmp_path / "a.pt", "--to", extension)
    ckpt("convert", tmp_path / f"a.{extension}", tmp_path / "b.pt")
    assert torch.equal(torch.load(tmp_path / "b.pt")["q"].dequantize(), quantized.dequantize())


@pytest.mark.parametrize("extension", RECORDS)
def test_a_pytorch_tree_keeps_its_names_and_layouts_and_is_no_module(ckpt, tmp_path, extension):
    weight = torch.randn(2, 3)
    torch.save({"model": {"fc.weight": weight}, "epoch": 3}, tmp_path / "a.pt")
    ckpt("convert", tmp_path / "a.pt", "--to", extension)
    document = read(tmp_path / f"a.{extension}")
    shown = document["item"]["model"]["fc.weight"]
    assert list(shown) == ["bytes", "shape", "dtype"]
    assert np.array_equal(values(shown), weight.numpy())
    assert document["item"]["epoch"] == 3
    assert "not a Burn module" in document["_b"]


def test_reordered_tensors_are_noticed(ckpt, tmp_path):
    torch.save({"b": torch.zeros(2), "a": torch.ones(2)}, tmp_path / "a.pt")
    ckpt("convert", tmp_path / "a.pt", "--to", "json")
    resorted = write(tmp_path / "b.json", read(tmp_path / "a.json"), sort_keys=True)
    assert "edited" in ckpt("inspect", resorted, status=2).stderr


@pytest.fixture(scope="module")
def large(ckpt, tmp_path_factory):
    """An mpk.gz whose tensors do not fit the part of the spool that is in memory."""
    directory = tmp_path_factory.mktemp("large")
    torch.manual_seed(0)
    tree = {
        "weights": torch.randn(3_000_000),
        "zeros": torch.zeros(1_500_000),
        "noise": torch.randint(256, (1_500_000,), dtype=torch.uint8),
        "tiny": [torch.randn(3) for _ in range(2000)],
    }
    torch.save(tree, directory / "a.pt")
    ckpt("convert", directory / "a.pt", "--to", "mpk.gz", "--threads", 1)
    return directory / "a.mpk.gz"


def test_gzip_is_one_member_and_the_same_at_any_thread_count(ckpt, large, tmp_path):
    for threads in [2, 5]:
        ckpt(
            "convert",
            large.with_name("a.pt"),
            tmp_path / "b.mpk.gz",
            "--threads",
            threads,
            "--force",
        )
        assert (tmp_path / "b.mpk.gz").read_bytes() == large.read_bytes()
    ckpt("convert", large.with_name("a.pt"), tmp_path / "b.mpk")
    member = zlib.decompressobj(wbits=31)
    assert member.decompress(large.read_bytes()) == (tmp_path / "b.mpk").read_bytes()
    assert member.eof
    assert not member.unused_data


def test_gzip_is_spooled_only_for_values(ckpt, large, tmp_path):
    nowhere = {**os.environ, "TMPDIR": str(tmp_path / "absent")}
    assert len(ckpt.json("inspect", large, env=nowhere)["tensors"]) == 2003
    assert "absent" in ckpt("inspect", large, "--stats", env=nowhere, status=2).stderr
    spooled_late = ckpt.json("inspect", large, "--stats")["tensors"]
    expected = ckpt.json("inspect", large.with_name("a.pt"), "--stats")["tensors"]
    assert [(t["min"], t["max"]) for t in spooled_late] == [(t["min"], t["max"]) for t in expected]
    ckpt("convert", large, tmp_path / "b.pt", env=nowhere)
    assert_same_tree(torch.load(tmp_path / "b.pt"), torch.load(large.with_name("a.pt")))


@pytest.mark.parametrize("name", ["model.mpk.gz", "model.json.gz"])
def test_a_flipped_bit_in_gzip_is_damage(ckpt, tmp_path, name):
    data, generator = (FIXTURES / name).read_bytes(), random.Random(0)
    # The ten bytes of the header, and the last before the trailer, have bits that mean nothing.
    places = [*generator.sample(range(10, len(data) - 9), 60), *range(len(data) - 8, len(data))]
    for place in places:
        damaged = bytearray(data)
        damaged[place] ^= 1 << generator.randrange(8)
        (tmp_path / name).write_bytes(damaged)
        ckpt("verify", tmp_path / name, status=1)
    assert "CRC" in ckpt("convert", tmp_path / name, "--to", "ckz", status=2).stderr
    assert [path.name for path in tmp_path.iterdir()] == [name]


@pytest.mark.parametrize("extension", FORMATS)
def test_a_truncated_file_is_damage(ckpt, tmp_path, extension):
    path = tmp_path / f"model.{extension}"
    ckpt("convert", FIXTURES / "model.mpk", path)
    data = path.read_bytes()
    for size in [5, 14, 40, *range(150, len(data), len(data) // 15), len(data) - 1]:
        path.write_bytes(data[:size])
        result = ckpt("verify", path, status=1)
        assert "truncated" in result.stdout + result.stderr, size


@pytest.mark.parametrize(
    ("tensor", "cause"),
    [
        ({"bytes": [1, 2], "shape": [3], "dtype": "U8"}, "takes 3 bytes"),
        ({"bytes": [1] * 99 + [256] + [1] * 99, "shape": [199], "dtype": "U8"}, "malformed"),
        ({"bytes": [1], "shape": [1], "dtypo": "U8"}, "missing"),
        ({"bytez": [1], "shape": [1], "dtype": "U8"}, "missing"),
        ({"bytes": [1], "shape": [-1], "dtype": "U8"}, "-1"),
        ({"bytes": [1], "shape": [1], "dtype": "F4"}, "unknown dtype 'F4'"),
        ({"value": [1.0, "2"], "shape": [2]}, "mixed"),
    ],
)
def test_a_malformed_tensor_is_named(ckpt, tmp_path, tensor, cause):
    path = write(tmp_path / "a.json", record({"fc": {"weight": tensor}}))
    message = ckpt("inspect", path, status=2).stderr
    assert "a.json: fc/weight: " in message
    assert cause in message


@pytest.mark.parametrize("flaw", ["1 2", "1,,2", "1000", "-1", "1.5", "x"])
def test_a_flaw_amid_the_numbers_of_json_is_found(ckpt, tmp_path, flaw):
    path = write(tmp_path / "a.json", record(stored(np.arange(200, dtype=np.uint8), "U8")))
    path.write_text(path.read_text().replace(" 100,", f" {flaw},"))
    ckpt("verify", path, status=1)


def test_stored_lengths_and_depths_are_not_believed(ckpt, tmp_path):
    def little_memory():
        resource.setrlimit(resource.RLIMIT_DATA, (256 << 20, 256 << 20))

    start = write(tmp_path / "a.mpk", record(None)).read_bytes()[:-5]
    for item, cause in [
        (b"\xdd\x7f\xff\xff\xff", "truncated"),
        (b"\xdb\x7f\xff\xff\xff", "truncated"),
        (b"\xc6\x7f\xff\xff\xff", "truncated"),
        (b"\x91" * 100_000, "nested"),
    ]:
        (tmp_path / "a.mpk").write_bytes(start + item)
        result = ckpt("inspect", tmp_path / "a.mpk", status=2, preexec_fn=little_memory)
        assert cause in result.stderr


def test_other_gzip_and_json_are_not_taken_for_records(ckpt, tmp_path):
    (tmp_path / "a.gz").write_bytes(gzip.compress(b"some notes"))
    assert "holds no Burn record" in ckpt("inspect", tmp_path / "a.gz", status=2).stderr
    for document in [{"metadata": {"float": 1}, "other": 2}, {"item": "apples", "count": 3}]:
        message = ckpt("inspect", write(tmp_path / "a.json", document), status=2).stderr
        assert "no checkpoint format" in message


def test_a_tensor_of_4_gib_is_refused_before_anything_is_written(ckpt, tmp_path):
    torch.save({"a": torch.ones(1), "wide": torch.zeros(1).expand(2**30)}, tmp_path / "a.pt")
    result = ckpt("convert", tmp_path / "a.pt", "-", "--to", "mpk.gz", status=2)
    assert not result.stdout
    assert "wide: has 4294967296 bytes" in result.stderr
    assert "--to bpk" in result.stderr

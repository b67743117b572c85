"""Files that Burn wrote, or would write, are read rightly and written back as Burn needs them."""

import base64
import csv
import gzip
import json
import math
import struct
import uuid

import numpy as np
import pytest
import torch
from burn.records import (
    FIXTURES,
    FORMATS,
    RECORDS,
    decode_cbor,
    payload,
    read,
    read_burnpack,
    record,
    stored,
    write,
)

IDS = json.loads((FIXTURES / "report.json").read_text())["ids"]


def id_number(text):
    return int.from_bytes(base64.b32hexdecode(text.upper() + "==="), "little")


@pytest.fixture
def load(ckpt, tmp_path):
    def as_pytorch_sees_it(path):
        ckpt("convert", path, tmp_path / "loaded.pt", "--force")
        return torch.load(tmp_path / "loaded.pt")

    return as_pytorch_sees_it


def test_the_corpus_gives_the_expected_figures(ckpt, corpus):
    with (corpus / "expected.tsv").open() as table:
        rows = [row for row in csv.DictReader(table, delimiter="\t") if "burn/" in row["file"]]
    assert rows
    for row in rows:
        tensors = ckpt.json("inspect", corpus / row["file"], "--stats")["tensors"]
        counts = [math.prod(tensor["shape"]) for tensor in tensors]
        total = sum(count * tensor["mean"] for count, tensor in zip(counts, tensors, strict=True))
        assert (len(tensors), sum(counts)) == (int(row["tensors"]), int(row["elements"]))
        assert total == pytest.approx(float(row["sum"]), abs=1e-5), row["file"]


def test_the_records_of_the_corpus_come_back_byte_for_byte(ckpt, corpus, tmp_path):
    for source in corpus.glob("burn/*.mpk"):
        ckpt("convert", source, tmp_path / "a.ckz", "--force")
        ckpt("convert", tmp_path / "a.ckz", tmp_path / source.name)
        assert (tmp_path / source.name).read_bytes() == source.read_bytes()


@pytest.mark.parametrize("middle", ["ckz", "pt", "safetensors", "npz", *FORMATS])
@pytest.mark.parametrize("name", ["model.mpk", "model.json.gz", "optim.mpk", "scheduler.mpk"])
def test_a_record_comes_back_byte_for_byte(ckpt, tmp_path, name, middle):
    ckpt("convert", FIXTURES / name, tmp_path / f"middle.{middle}")
    ckpt("convert", tmp_path / f"middle.{middle}", tmp_path / name)
    assert payload(tmp_path / name) == payload(FIXTURES / name)


@pytest.mark.parametrize("extension", ["mpk", "mpk.gz", "json.gz", "bpk"])
def test_paths_are_those_of_the_rust_fields(ckpt, extension):
    shown = ckpt.json("inspect", FIXTURES / f"model.{extension}")
    assert shown["format"] == extension
    assert {tensor["path"] for tensor in shown["tensors"]} == {n.replace(".", "/") for n in IDS}


def test_optimizer_state_is_found_under_its_parameters_id(load):
    state = load(FIXTURES / "optim.mpk")[IDS["conv2d.weight"]]
    assert (state["__rank"], state["momentum"]["time"]) == (4, 2)
    assert state["momentum"]["moment_2"].shape == (2, 1, 2, 3)


@pytest.mark.parametrize("source", ["model.mpk", "model.json.gz", "model.bpk"])
def test_our_burnpack_holds_what_burns_own_does(ckpt, tmp_path, source):
    ckpt("convert", FIXTURES / source, tmp_path / "a.bpk")
    ours, theirs = read_burnpack(tmp_path / "a.bpk"), read_burnpack(FIXTURES / "model.bpk")
    assert ours["tensors"] == theirs["tensors"]


def test_an_optimizer_takes_the_names_that_burnpack_gives_it(ckpt, load, tmp_path):
    ckpt("convert", FIXTURES / "optim.mpk", tmp_path / "a.bpk")
    header, number = read_burnpack(tmp_path / "a.bpk"), id_number(IDS["head.weight"])
    assert header["tensors"][f"{number}.momentum.moment_1"]["param_id"] == number
    assert header["scalars"][f"{number}.momentum.time"] == {"UInt": 2}
    assert header["scalars"][f"{number}.__rank"] == {"UInt": 2}

    # As Burn itself would write it, without our annex.
    data = (tmp_path / "a.bpk").read_bytes().replace(b"libckpt", b"unknown", 1)
    (tmp_path / "b.bpk").write_bytes(data)
    ckpt("convert", tmp_path / "b.bpk", tmp_path / "b.mpk")
    expected = read(FIXTURES / "optim.mpk")["item"]
    for state in expected.values():
        del next(iter(state["V1"].values()))["momentum"]["max_moment_2"]
    assert read(tmp_path / "b.mpk")["item"] == expected


@pytest.mark.parametrize(
    ("item", "name", "scalar"),
    [
        (7, "0.remaining_iters", {"UInt": 7}),
        (-1, "0.iter_idx", {"Int": -1}),
        (2**64 - 1, "0.current_iter", {"UInt": 2**64 - 1}),
        (0.25, "0.previous_lr", {"Float": 0.25}),
        ({"schedulers": [{"Linear": 3}, {"Noam": 9}]}, "0.1.step", {"UInt": 9}),
    ],
)
def test_a_scheduler_takes_the_names_that_burnpack_gives_it(ckpt, tmp_path, item, name, scalar):
    ckpt("convert", write(tmp_path / "a.mpk", record(item)), "--to", "bpk")
    assert read_burnpack(tmp_path / "a.bpk")["scalars"][name] == scalar


def test_a_burnpack_without_padding_is_told_from_a_truncated_one(ckpt, load, tmp_path):
    header = (
        b"\xa1\x67tensors\xa1\x61w\xa3\x65dtype\x63F32\x65shape\x81\x18\x40"
        b"\x6cdata_offsets\x82\x00\x19\x01\x00"
    )
    assert decode_cbor(header, 0)[0]["tensors"]["w"]["data_offsets"] == [0, 256]
    start = b"NRUB" + struct.pack("<HI", 1, len(header)) + header
    data = np.arange(64, dtype=np.float32).tobytes()
    (tmp_path / "old.bpk").write_bytes(start + data)
    assert load(tmp_path / "old.bpk")["w"].tolist() == list(range(64))
    (tmp_path / "cut.bpk").write_bytes((start.ljust(256, b"\0") + data)[: len(start + data)])
    assert "truncated" in ckpt("inspect", tmp_path / "cut.bpk", status=2).stderr


@pytest.mark.parametrize("extension", RECORDS)
@pytest.mark.parametrize(
    ("precision", "numbers", "expected"),
    [
        ("Full", [0.5, -2.0], torch.tensor([0.5, -2])),
        ("Double", [0.1, 1e300], torch.tensor([0.1, 1e300], dtype=torch.float64)),
        ("Half", [0x3C00, 0xC000], torch.tensor([1, -2], dtype=torch.float16)),
        ("Half", [3, -4], torch.tensor([3, -4], dtype=torch.int16)),
        ("Full", [70000, 2], torch.tensor([70000, 2], dtype=torch.int32)),
        ("Double", [2**40, 2], torch.tensor([2**40, 2])),
        ("Full", [True, False], torch.tensor([True, False])),
    ],
)
def test_tensors_of_the_old_form(load, tmp_path, extension, precision, numbers, expected):
    item = {"weight": {"id": str(uuid.UUID(int=1)), "param": {"value": numbers, "shape": [2]}}}
    loaded = load(write(tmp_path / f"a.{extension}", record(item, precision)))
    torch.testing.assert_close(loaded["weight"], expected, rtol=0, atol=0)


def test_a_uuid_is_one_number_in_the_model_and_in_its_optimizer(ckpt, tmp_path):
    name, tensor = str(uuid.UUID(int=5)), {"value": [1.0], "shape": [1]}
    model = write(tmp_path / "model.mpk", record({"w": {"id": name, "param": tensor}}))
    state = {name: {"V1": {"Rank1": {"momentum": {"velocity": tensor}}}}}
    for source in [model, write(tmp_path / "optim.mpk", record(state))]:
        ckpt("convert", source, "--to", "bpk")
    number = read_burnpack(tmp_path / "model.bpk")["tensors"]["w"]["param_id"]
    assert list(read_burnpack(tmp_path / "optim.bpk")["tensors"]) == [f"{number}.momentum.velocity"]


def test_the_state_tree_of_burn_0_6(ckpt, tmp_path):
    def named(**values):
        return {"StateNamed": {"values": values}}

    def wrapped(name, data):
        return named(id={"ParamId": {"value": name}}, data=data)

    weight = wrapped("b", {"Data": {"value": [1, None, 2.5], "shape": [3]}})
    state = named(fc=wrapped("a", named(weight=weight, bias=wrapped("c", named()))))
    ckpt("convert", write(tmp_path / "a.json.gz", state), "--to", "mpk")
    expected = {"id": "b", "param": stored(np.array([1, np.nan, 2.5], np.float32))}
    assert read(tmp_path / "a.mpk")["item"] == {"fc": {"weight": expected, "bias": None}}


@pytest.mark.parametrize("extension", RECORDS)
def test_unusual_items_come_back_as_they_were(ckpt, tmp_path, extension):
    flags = np.array([1, 0], np.uint8)
    item = {
        "old_bool": stored(flags, "Bool"),
        "bool": stored(flags, {"Bool": "U8"}),
        "wide_bool": stored(flags.astype(np.uint32), {"Bool": "U32"}),
        "flex": stored(flags.astype(np.float32), "Flex32"),
        "quantized": {"bytes": bytes(7), "shape": [3], "dtype": {"QFloat": {"value": "Q8S"}}},
        "empty": stored(np.zeros((0, 2), np.float32)),
        # Fields that are named like a tensor's.
        "input": {"name": "image", "shape": [3], "dtype": "f32"},
        "history": {"value": [0.5, 1.5], "bytes": [1, 300]},
        "layers": {"value": [None, {"w": stored(flags, "U8")}], "shape": [None, None]},
        'a "name" \u00e9\n': "and \\ text",
    }
    source = write(tmp_path / f"a.{extension}", record(item))
    ckpt("convert", source, tmp_path / f"b.{extension}")
    assert read(tmp_path / f"b.{extension}")["item"] == read(source)["item"]


@pytest.mark.parametrize(
    "style",
    [{"separators": (",", ":")}, {}, {"indent": 2}, {"indent": 40}, {"indent": "\t"}],
    ids=str,
)
def test_json_in_any_spacing_and_order(load, tmp_path, style):
    data = np.random.default_rng(0).integers(0, 256, 70_000, np.uint8)
    item = {"new": stored(data, "U8"), "old": {"value": [0x3C00], "shape": [1]}}
    loaded = load(write(tmp_path / "a.json", record(item, "Half"), sort_keys=True, **style))
    assert loaded["new"].numpy().tobytes() == data.tobytes()
    assert loaded["old"].tolist() == [1.0]


def test_gzip_in_several_members(ckpt, tmp_path):
    data = payload(FIXTURES / "model.mpk")
    (tmp_path / "a.mpk.gz").write_bytes(gzip.compress(data[:999]) + gzip.compress(data[999:]))
    ckpt("convert", tmp_path / "a.mpk.gz", "--to", "mpk")
    assert payload(tmp_path / "a.mpk") == data


def test_bincode_is_refused_by_name(ckpt, tmp_path):
    (tmp_path / "a").write_bytes(payload(FIXTURES / "model.bin.gz"))
    for path, name in [(FIXTURES / "model.bin.gz", "bin.gz"), (tmp_path / "a", "bin")]:
        message = ckpt("inspect", path, status=2).stderr
        assert f"Burn {name} record" in message
        assert "NamedMpkFileRecorder" in message

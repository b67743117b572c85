"""Input past a limit of docs/limits.md is refused, in little memory and time."""

import gzip
import io
import json
import os
import pickle
import resource
import struct
import zipfile

import msgpack
import pytest
import torch
import zstandard
from limits import crafted
from limits.crafted import MIB, ckz, ladder, mpk, pickled_ladder, zipped
from support import runs

import libckpt

DEEP = 100_000
NESTED = "more than 2000 levels"
MULTIPLIED = "multiply to more than"
TOO_MANY = "more than 100000000"
MANY = 101 * MIB


def cap():
    for limit, value in [(resource.RLIMIT_DATA, 512 * MIB), (resource.RLIMIT_CPU, 10)]:
        resource.setrlimit(limit, (value, value))


def burn_json(item):
    return b'{"metadata":%b,"item":%b}' % (json.dumps(crafted.ENVELOPE).encode(), item)


def deep_json():
    return b"[" * DEEP + b"]" * DEEP


def deep_burnpack_name():
    name = b"\x7a" + struct.pack(">I", 2 * DEEP + 1) + b"a." * DEEP + b"a"
    entry = b"\xa3\x65dtype\x62U8\x65shape\x81\0\x6cdata_offsets\x82\0\0"
    return crafted.burnpack(b"\xa1\x67tensors\xa1" + name + entry).ljust(3 * DEEP, b"\0")


def object_array(values):
    return crafted.npy(b"{'descr':'|O','fortran_order':False,'shape':()}") + values


def compressed_index(frame):
    return crafted.with_index(crafted.ckz_start(), frame, compressed=True)


def zstd_frame_of_3_gib():
    header = b"\x28\xb5\x2f\xfd\xc0\x38" + struct.pack("<Q", 3 << 30)
    return header + b"\x02\x00\x10\x00" * (3 << 13) + b"\x01\x00\x00"


def long_list():
    return b"\xdd" + struct.pack(">I", MANY)


def overlapping_zip():
    def list_again(archive):
        for number in range(100):
            entry = pickle.loads(pickle.dumps(archive.filelist[0]))
            entry.filename = f"{number}.npy"
            archive.filelist.append(entry)

    array = crafted.npy(b"{'descr':'|u1','fortran_order':False,'shape':(9999,)}") + bytes(9999)
    return zipped({"a.npy": array}, list_again)


def overstated_zip():
    def declare_huge(archive):
        entry = archive.getinfo("a.npy")
        entry.compress_type, entry.file_size = zipfile.ZIP_DEFLATED, 1 << 31

    return zipped({"a.npy": bytes(1000)}, declare_huge)


def saved(tree):
    buffer = io.BytesIO()
    torch.save(tree, buffer)
    return buffer.getvalue()


def copying_pickle():
    items = b"](" + b"K\1" * 10_000 + b"e\x85q\1"
    return b"\x80\x02(cbuiltins\nset\nq\0" + items + b"h\0h\1R" * 10_000 + b"t."


def tensor_table(shape):
    rows = [
        [crafted.TUPLE, [2], [3]],
        [crafted.TUPLE],
        [crafted.TENSOR, "uint8", shape, None, None],
    ]
    return msgpack.packb([[1], *rows])


PAST_A_LIMIT = {
    "deep.ckz": (lambda: ckz(ladder(DEEP, 1)), NESTED),
    "deep.pkl": (lambda: pickled_ladder(DEEP, 1), NESTED),
    "deep.pt": (lambda: zipped({"a/data.pkl": pickled_ladder(DEEP, 1)}), NESTED),
    "deep.npz": (lambda: zipped({"a.npy": object_array(pickled_ladder(DEEP, 1))}), NESTED),
    "deep.npy": (lambda: crafted.npy(b"{'descr':" + deep_json() + b"}"), NESTED),
    "deep.mpk": (lambda: mpk(b"\x91" * DEEP + b"\0"), NESTED),
    "deep.json.gz": (lambda: gzip.compress(burn_json(deep_json())), NESTED),
    "deep.bpk": (lambda: crafted.burnpack(b"\xa1\x61x" + b"\x81" * DEEP + b"\0"), NESTED),
    "deep-name.bpk": (deep_burnpack_name, NESTED),
    "deep.safetensors": (lambda: crafted.safetensors(b'{"a":{"x":%b}}' % deep_json()), "header"),
    "deep.safetensors.index.json": (lambda: b'{"weight_map":%b}' % deep_json(), "too deep"),
    "shared.ckz": (lambda: ckz(ladder(100, 2)), MULTIPLIED),
    "shared-in-parts.ckz": (lambda: ckz(*(ladder(24, 2, [n]) for n in range(999))), MULTIPLIED),
    "shared.pkl": (lambda: pickled_ladder(100, 2), MULTIPLIED),
    "shared-in-parts.pkl": (lambda: pickled_ladder(24, 2) * 999, MULTIPLIED),
    "shared-key.pkl": (lambda: b"\x80\x02}" + pickled_ladder(100, 2)[2:-1] + b"Ns.", MULTIPLIED),
    "shared.pt": (lambda: zipped({"a/data.pkl": pickled_ladder(100, 2)}), MULTIPLIED),
    "shared.npy": (lambda: object_array(pickled_ladder(100, 2)), MULTIPLIED),
    "shared-text.pkl": (lambda: pickle.dumps(["x" * MIB] * 10_000), "paths and text add up"),
    "copies.pkl": (copying_pickle, "times its own size"),
    "long-name.pkl": (lambda: b"\x80\x02cm\n" + b"n" * 1025 + b"\n)R.", "more than 1024 bytes"),
    "long-number.pkl": (lambda: b"\x80\x02L" + b"1" * MIB + b"L\n.", "has no end"),
    "long-number.json": (lambda: burn_json(b"0." + b"1" * MIB), "malformed"),
    "expansion.npz": (overstated_zip, "impossible size"),
    "broadcast.pt": (lambda: saved(torch.ones(1).expand(1 << 40)), "expand by more than"),
    "overlap.npz": (overlapping_zip, "zip directory"),
    "rank.ckz": (lambda: ckz(tensor_table([1] * 65)), "the limit is 64"),
    "size.ckz": (lambda: ckz(tensor_table([1 << 40] * 2)), "63 bits"),
    "large-index.ckz": (lambda: compressed_index(zstd_frame_of_3_gib()), "expands to"),
    "many.ckz": (lambda: compressed_index(zstandard.compress(long_list() + bytes(MANY))), TOO_MANY),
    "many.pt": (lambda: crafted.zip_bomb("a/data.pkl", b"\x80\x02", b"N", 101, {}), TOO_MANY),
    "many.mpk.gz": (lambda: crafted.gzip_bomb(mpk(long_list()), b"\xc0", 101), TOO_MANY),
    "large-value.mpk.gz": (
        lambda: crafted.gzip_bomb(mpk(b"\xc6" + struct.pack(">I", 2049 * MIB)), b"\0", 2049),
        "past the limit",
    ),
    "large-record.pt": (
        lambda: crafted.zip_bomb("a/byteorder", b"", b"\0", 2049, {"a/data.pkl": b"\x80\x02N."}),
        "is larger than",
    ),
    "large.index.json": (lambda: b'{"weight_map":{}}'.ljust(257 * MIB), "larger than the limit"),
    "large-header.npy": (lambda: crafted.npy(b" " * 2 * MIB), "header is larger than"),
    "large-header.safetensors": (lambda: crafted.safetensors(b"{".ljust(MANY)), "allows only"),
}


@pytest.mark.parametrize("name", PAST_A_LIMIT)
def test_input_past_a_limit_is_refused(ckpt, tmp_path, name):
    make, words = PAST_A_LIMIT[name]
    file = tmp_path / name
    file.write_bytes(make())
    capped = {"status": 2, "preexec_fn": cap}
    (refusal,) = ckpt("inspect", file, **capped).stderr.splitlines()
    assert name in refusal
    assert words in refusal
    if name.endswith(".ckz"):
        piped = ckpt("convert", "-", "-", input=file.read_bytes(), text=False, **capped)
        assert piped.stdout == b""
        ckpt("recover", file, tmp_path / "out.ckz", **capped)
    file.unlink()


def copy_of(blob):
    return struct.pack("<IB", blob, 1)


def chain(steps):
    return crafted.ckz_of_chunks(bytes(7), *map(copy_of, range(steps)), flags=1)


def nested_planes(depth):
    """Shifted planes, each the high part of the last. The low bits and the innermost are 0."""
    return crafted.ckz_of_chunks(bytes(5) + b"\1" + b"\3\1\1\0" * depth + b"\1\0")


@pytest.mark.parametrize(
    ("make", "most", "words"), [(chain, 6, "too long"), (nested_planes, 16, "does not decode")]
)
def test_chunks_are_read_up_to_their_limits(ckpt, tmp_path, make, most, words):
    file = tmp_path / "a.ckz"
    file.write_bytes(make(most))
    ckpt("verify", file)
    file.write_bytes(make(most + 1))
    assert words in ckpt("verify", file, status=1, preexec_fn=cap).stderr


def test_a_loop_of_references_ends(ckpt, tmp_path):
    (tmp_path / "a.ckz").write_bytes(crafted.ckz_of_chunks(copy_of(1), copy_of(0), flags=1))
    assert "too long" in ckpt("verify", tmp_path / "a.ckz", status=1, preexec_fn=cap).stderr


def test_a_distributed_list_cannot_be_mostly_absent(ckpt, tmp_path):
    libckpt.save({"a": torch.ones(1)}, tmp_path / "__0_0.ckz")
    chunk = {"file": "__0_0.ckz", "key": "a", "offsets": (0,), "sizes": (1,)}
    item = {"path": ("a", 1 << 40), "dtype": "float32", "shape": (1,), "chunks": [chunk]}
    libckpt.save({"a": item}, tmp_path / ".metadata")
    assert "lack more than 1000000" in ckpt("inspect", tmp_path, status=2, preexec_fn=cap).stderr


def test_huge_files_beside_checkpoints_are_not_read(ckpt, tmp_path):
    runs.write(tmp_path, {"checkpoint-1/trainer_state.json": "{}", "run/latest": "model_1.pt"})
    libckpt.save(runs.state(), tmp_path / "checkpoint-1/model.safetensors")
    runs.save(tmp_path / "run", "model_1.pt", "model_2.pt")
    for name in ("checkpoint-1/trainer_state.json", "run/latest"):
        os.truncate(tmp_path / name, 3 << 30)
    capped = {"preexec_fn": cap}
    refusal = ckpt("inspect", tmp_path / "checkpoint-1", status=2, **capped).stderr
    assert "trainer_state.json: is larger than the limit" in refusal
    assert runs.removed(ckpt.json("gc", tmp_path / "run", "--keep", 1, **capped)) == {"model_1.pt"}


@pytest.mark.parametrize("to", ["ckz", "pt", "safetensors", "npz", "mpk", "json.gz", "bpk"])
def test_nesting_just_within_the_limit_works(ckpt, tmp_path, to):
    source, target = tmp_path / "deep.pkl", tmp_path / f"deep.{to}"
    source.write_bytes(pickled_ladder(1990, 1))
    ckpt("convert", source, target, preexec_fn=cap)
    ckpt("inspect", target, preexec_fn=cap)
    ckpt("diff", source, target, preexec_fn=cap)


@pytest.mark.parametrize("to", ["ckz", "pt", "safetensors", "npz", "mpk", "bpk"])
def test_cycles_do_not_multiply(ckpt, tmp_path, to):
    loop = []
    loop += [loop] * 1000
    source, target = tmp_path / "loop.pkl", tmp_path / f"loop.{to}"
    source.write_bytes(pickle.dumps({"loop": loop}))
    ckpt("convert", source, target, preexec_fn=cap)
    ckpt("diff", source, target, preexec_fn=cap)

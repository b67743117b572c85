"""Burn's files, made and taken apart without libckpt."""

import gzip
import json
import struct
from pathlib import Path

import msgpack
import numpy as np

FIXTURES = Path(__file__).parent / "fixtures"  # Written by Burn 0.21: see real_burn.py.
RECORDS = ["mpk", "mpk.gz", "json", "json.gz"]
FORMATS = [*RECORDS, "bpk"]
PRECISIONS = {
    "Half": ("half::binary16::f16", "i16"),
    "Full": ("f32", "i32"),
    "Double": ("f64", "i64"),
}


def record(item, precision="Full"):
    float_type, int_type = PRECISIONS[precision]
    envelope = {
        "float": float_type,
        "int": int_type,
        "format": "burn_core::record::file::NamedMpkFileRecorder",
        "version": "0.21.0",
        "settings": f"{precision}PrecisionSettings",
    }
    return {"metadata": envelope, "item": item, "_b": []}


def stored(array, dtype="F32"):
    return {"bytes": array.tobytes(), "shape": list(array.shape), "dtype": dtype}


def values(tensor):
    """Of a float32 tensor or parameter."""
    tensor = tensor.get("param", tensor)
    return np.frombuffer(bytes(tensor["bytes"]), np.float32).reshape(tensor["shape"])


def write(path, document, **options):
    if ".json" in path.name:
        data = json.dumps(document, default=list, **options).encode()
    else:
        data = msgpack.packb(document, **options)
    path.write_bytes(gzip.compress(data, 1) if path.suffix == ".gz" else data)
    return path


def payload(path):
    return gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()


def read(path):
    if ".json" in path.name:
        return json.loads(payload(path))
    return msgpack.unpackb(payload(path), strict_map_key=False)


def decode_cbor(data, at):
    """Returns the value and where it ends."""
    major, count, start = data[at] >> 5, data[at] & 31, at + 1
    end = start + (1 << count - 24 if count >= 24 else 0)
    if major == 7:
        return struct.unpack(">d", data[start:end])[0] if count == 27 else count == 21, end
    if count >= 24:
        count = int.from_bytes(data[start:end], "big")
    if major < 2:
        return -1 - count if major else count, end
    if major < 4:
        string = data[end : end + count]
        return string.decode() if major == 3 else string, end + count
    items = []
    for _ in range(count * (major - 3)):
        item, end = decode_cbor(data, end)
        items.append(item)
    return items if major == 4 else dict(zip(items[::2], items[1::2], strict=True)), end


def read_burnpack(path):
    """Its header, with the bytes of each tensor in place of their offsets."""
    data = path.read_bytes()
    header, end = decode_cbor(data, 10)
    assert data[:10] == b"NRUB" + struct.pack("<HI", 1, end - 10)
    for tensor in header["tensors"].values():
        first, last = tensor.pop("data_offsets")
        assert first % 256 == 0
        tensor["bytes"] = data[end + -end % 256 :][first:last]
    return header

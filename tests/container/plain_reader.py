"""A ckz reader that follows docs/format.md and shares nothing with the library."""

import io
import math
import struct
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import msgpack
import numpy as np
import xxhash
import zstandard

BLOCK = 131_072
BITS = {
    2: "quint2x4",
    4: "quint4x2 float4_e2m1fn",
    6: "float6_e2m3 float6_e3m2",
    16: "uint16 int16 float16 bfloat16 bits16",
    32: "uint32 int32 qint32 float32 complex32",
    64: "uint64 int64 float64 complex64",
    128: "complex128",
}
# Which parts of the specification have been exercised.
used = Counter()


def bits_of(dtype):
    return next((bits for bits, names in BITS.items() if dtype in names.split()), 8)


def h128(data):
    return xxhash.xxh3_128_digest(data)


def passes_check(header, offset):
    check = xxhash.xxh3_64_intdigest(header[:20], seed=offset) & 0xFFFFFFFF
    return header[20:24] == struct.pack("<I", check)


def take_u32(stream):
    return struct.unpack("<I", stream.read(4))[0]


def fields(stream, n, b):
    values, shift, index = np.zeros(n, np.uint8), 0, np.arange(n)
    for f in (4, 2, 1):
        if b & f:
            s = math.ceil(n * f / 8)
            packed = plane(stream, s)
            part = (packed[index % s] >> (index // s * f)) & (2**f - 1)
            values |= (part << shift).astype(np.uint8)
            shift += f
    return values


def plane(stream, n):
    method = stream.read(1)[0]
    used[f"method {method}"] += 1
    if method == 0:
        return np.frombuffer(stream.read(n), np.uint8)
    if method == 1:
        return np.full(n, stream.read(1)[0], np.uint8)
    if method == 2:
        return np.frombuffer(zstandard.decompress(stream.read(take_u32(stream)), n), np.uint8)
    b = stream.read(1)[0]
    if method == 3:
        used[f"shifted by {b}"] += 1
        return fields(stream, n, b) | (plane(stream, n) << b)
    assert method == 4
    used[f"tier of {b}"] += 1
    symbols = np.frombuffer(b"\0" + stream.read(2**b - 1), np.uint8)
    escapes = take_u32(stream)
    codes = fields(stream, n, b)
    values = symbols[codes]
    values[codes == 0] = plane(stream, escapes)
    return values


def decode_block(coded, size):
    stream = io.BytesIO(coded)
    first = stream.read(1)[0]
    used[f"width {first & 15}"] += 1
    if first == 0:
        assert len(coded) == size + 1
        return coded[1:]
    width = first & 15
    n = kept = size // width
    present = np.ones(n, bool)
    if first & 0x20:
        used[f"sparse of {width}"] += 1
        kept = take_u32(stream)
        present = fields(stream, n, 1) == 0
    elements = np.zeros((n, width), np.uint8)
    for p in range(width):
        elements[present, p] = plane(stream, kept)
    assert not stream.read()
    if first & 0x10:
        used[f"float of {width}"] += 1
        a = elements[:, -1].copy()
        if width == 1:
            elements[:, 0] = ((a & 1) << 7) | (a >> 1)
        else:
            b = elements[:, -2].copy()
            elements[:, -1] = (b & 0x80) | (a >> 1)
            elements[:, -2] = ((a & 1) << 7) | (b & 0x7F)
    return elements.tobytes()


def undo_prediction(residuals, predictor, reference, dtype):
    bits = max(8, bits_of(dtype) // (2 if dtype.startswith("complex") else 1))
    used[f"residuals of {dtype}"] += 1
    unsigned = np.dtype(f"<u{bits // 8}")
    if predictor == 2:
        p = np.frombuffer(reference, unsigned)
    elif predictor == 3:
        p = np.frombuffer(reference, "<u2").astype(unsigned) << 16
    else:
        h = np.frombuffer(reference, "<u2").astype(np.int32)
        exponent, fraction = h >> 10 & 31, h & 1023
        size = np.ldexp(np.where(exponent, fraction + 1024, fraction), exponent.clip(1) - 25)
        p = np.where(h >> 15, -size, size).astype("<f4").view(unsigned)

    def order(x):
        return np.where(x >> (bits - 1), x ^ unsigned.type(2 ** (bits - 1) - 1), x)

    r = np.frombuffer(residuals, unsigned)
    return order(order(p) + ((r >> 1) ^ -(r & 1))).tobytes()


@dataclass
class Tensor:
    dtype: str
    shape: list
    blob: int | None
    attributes: dict | None = None


@dataclass(eq=False)
class Object:
    form: int
    name: str
    parts: list


def unpack(data):
    def big_integer(kind, value):
        assert kind == 1
        used["big integer"] += 1
        return int.from_bytes(value, "little", signed=True)

    return msgpack.unpackb(data, ext_hook=big_integer, unicode_errors="surrogatepass")


def note_row(tag, *rest):
    used[f"row {tag}"] += 1
    if tag == 4:
        used.update(["map with a type"] * (rest[0] is not None))
        used.update("row as a key" for key in rest[1::2] if isinstance(key, list))
    if tag == 5:
        used[f"form {rest[0]}"] += 1
        parts = zip(("callable", "arguments", "keywords", "state", "items"), rest[3:], strict=False)
        used.update(f"object with {name}" for name, part in parts if part is not None)
    if tag == 6:
        used["tensor without data" if rest[2] is None else f"dtype {rest[0]}"] += 1


def read_table(data, blobs):
    """Maps become dicts without their type. Adds (dtype, size) to `blobs` for each new one."""
    table, made = unpack(data), {}
    for row in table[1:]:
        note_row(*row)
        if row[0] == 6 and row[3] == len(blobs):
            blobs.append((row[1], math.ceil(math.prod(row[2]) * bits_of(row[1]) / 8)))
        elif row[0] == 6 and row[3] is not None:
            used["tie"] += 1

    def cell(value):
        if not isinstance(value, list):
            used[f"scalar {type(value).__name__}"] += 1
            return value
        [number] = value
        if number in made:
            used["cycle" if made[number] is None else "shared row"] += 1
        else:
            made[number] = None  # What a cycle reads as.
            made[number] = node(*table[number])
        return made[number]

    def node(tag, *rest):
        if tag == 6:
            tensor = Tensor(*rest[:3], cell(rest[3]))
            used.update(f"attribute {key}" for key in tensor.attributes or ())
            return tensor
        if tag == 5:
            return Object(rest[0], f"{rest[1]}.{rest[2]}", [cell(part) for part in rest[3:]])
        cells = [cell(value) for value in rest]
        if tag == 4:
            return dict(zip(cells[1::2], cells[2::2], strict=True))
        return cells[0] if tag == 0 else {1: list, 2: tuple, 3: set}[tag](cells)

    return cell(table[0])


class File:
    """Opens by the index; check_front() reads the same file from its start."""

    def __init__(self, path):
        self.data = Path(path).read_bytes()
        assert self.data[:8] == bytes.fromhex("89434b5a0d0a1a0a")
        assert passes_check(self.data, 0)
        version, self.required, self.optional = struct.unpack_from("<III", self.data, 8)
        assert (version, self.required & ~3) == (1, 0)
        used.update([f"must understand {self.required}", f"may ignore {self.optional}"])
        [offset] = struct.unpack("<Q", self.record(len(self.data) - 32, "E"))
        self.index = unpack(self.record(offset, "I"))
        self.metadata = read_table(self.index["metadata"], [])
        used.update(f"metadata {key}" for key in self.metadata)
        used.update(f"finiteness {value}" for value in self.index["blobs"][16::17])
        used[f"{min(len(self.index['fragments']), 2)} fragments"] += 1
        if self.required & 2:
            name, identity = self.index["base"]
            self.base = File(Path(path).resolve().with_name(name))
            assert h128(self.base.index["blobs"]) == identity

        self.root, self.blobs, self.chunks = {}, [], {}
        entries = struct.iter_unpack("<I4s", self.index["chunks"])
        for table, offset in self.index["fragments"]:
            known = len(self.blobs)
            self.place(*read_table(table, self.blobs))
            for blob in range(known, len(self.blobs)):
                for block in range(math.ceil(self.blobs[blob][1] / BLOCK)):
                    length, tag = next(entries)
                    self.chunks[blob, block] = offset, tag
                    offset += 24 + length

    def place(self, keys, value):
        if not keys:
            self.root = value
            return
        used["keyed fragment"] += 1
        parent = self.root
        for key in keys[:-1]:
            parent = parent.setdefault(key, {})
        parent[keys[-1]] = value

    def record(self, offset, expected):
        header = self.data[offset : offset + 24]
        marker, kind, packed, _, length, digest = struct.unpack("<4scBHIQ", header[:20])
        assert (marker, kind.decode()) == (b"\xccKZR", expected)
        assert passes_check(header, offset)
        stored = self.data[offset + 24 : offset + 24 + length]
        assert xxhash.xxh3_64_intdigest(stored) == digest
        used[f"record {expected}{' compressed' * packed}"] += 1
        return zstandard.decompress(stored) if packed else stored

    def block(self, blob, block, depth=0):
        offset, tag = self.chunks[blob, block]
        payload = self.record(offset, "C")
        *place, digest, reference, flags = struct.unpack_from("<II16sIB", payload)
        assert (place, digest[:4]) == ([blob, block], tag)
        dtype, total = self.blobs[blob]
        size, predictor = min(BLOCK, total - block * BLOCK), flags & 0x7F
        used.update([f"predictor {predictor}", f"chain of {depth}"])
        data = b"" if predictor == 1 else decode_block(payload[29:], size)
        if predictor:
            place = "the base" if flags & 0x80 else "this file"
            used[f"predictor {predictor} from {place}"] += 1
            used[f"predictor {predictor} in block {block}"] += 1
            used.update(["later reference"] * (flags < 0x80 and reference > blob))
            assert self.required & (2 if flags & 0x80 else 1)
            shrink = 2 if predictor >= 3 else 1
            start = block * BLOCK // shrink
            holder = self.base if flags & 0x80 else self
            whole = holder.block(reference, start // BLOCK, depth + 1)
            given = whole[start % BLOCK :][: size // shrink]
            data = given if predictor == 1 else undo_prediction(data, predictor, given, dtype)
        assert h128(data) == digest
        return data

    def bytes_of(self, tensor):
        count = math.ceil(self.blobs[tensor.blob][1] / BLOCK)
        blocks = [self.block(tensor.blob, block) for block in range(count)]
        digest = self.index["blobs"][17 * tensor.blob :][:16]
        assert h128(b"".join(map(h128, blocks))) == digest
        return b"".join(blocks)

    def finiteness(self, tensor):
        return self.index["blobs"][17 * tensor.blob + 16]

    def check_front(self):
        """Returns the types of the records, in order."""
        offset, types, tables = 24, "", []
        while offset < len(self.data):
            types += chr(self.data[offset + 4])
            payload = self.record(offset, types[-1])
            offset += 24 + struct.unpack_from("<I", self.data, offset + 8)[0]
            if types[-1] == "P":
                assert unpack(payload).items() <= self.index.items()
            if types[-1] == "T":
                tables.append([payload, offset])
        assert tables == self.index["fragments"]
        return types

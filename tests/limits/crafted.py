"""Files that no writer would make, put together by hand."""

import io
import struct
import zipfile
import zlib

import msgpack
import xxhash

LIST, TUPLE, MAP, TENSOR = 1, 2, 4, 6  # The tags of a node table's rows.
EMPTY_MAP = msgpack.packb([[1], [MAP, None]])
MIB = 1 << 20


def signed(header, offset):
    return header + struct.pack("<I", xxhash.xxh3_64_intdigest(header, offset) & 0xFFFFFFFF)


def with_record(file, kind, payload, *, compressed=False):
    fields = struct.pack("<?xxIQ", compressed, len(payload), xxhash.xxh3_64_intdigest(payload))
    return file + signed(b"\xccKZR" + kind + fields, len(file)) + payload


def ckz_start(flags=0):
    return signed(b"\x89CKZ\r\n\x1a\n" + struct.pack("<III", 1, flags, 0), 0)


def with_index(file, index, *, compressed=False):
    indexed = with_record(file, b"I", index, compressed=compressed)
    return with_record(indexed, b"E", struct.pack("<Q", len(file)))


def ckz(*tables, base=None):
    """A file without tensors."""
    prologue = {"metadata": EMPTY_MAP} | ({"base": [base, bytes(16)]} if base else {})
    file = with_record(ckz_start(2 if base else 0), b"P", msgpack.packb(prologue))
    fragments = []
    for table in tables:
        file = with_record(file, b"T", table)
        fragments.append([table, len(file)])
    index = prologue | {"fragments": fragments, "blobs": b"", "chunks": b""}
    return with_index(file, msgpack.packb(index))


def ckz_of_chunks(*chunks, flags=0):
    """A list of tensors of one zero byte. Each chunk is given from its reference on."""
    cells = [[4 + blob] for blob in range(len(chunks))]
    tensors = [[TENSOR, "uint8", [1], blob, None] for blob in range(len(chunks))]
    table = msgpack.packb([[1], [TUPLE, [2], [3]], [TUPLE], [LIST, *cells], *tensors])
    prologue, digest = {"metadata": EMPTY_MAP}, xxhash.xxh3_128_digest(b"\0")
    file = with_record(with_record(ckz_start(flags), b"P", msgpack.packb(prologue)), b"T", table)
    blobs = (xxhash.xxh3_128_digest(digest) + b"\0") * len(chunks)
    index = prologue | {"fragments": [[table, len(file)]], "blobs": blobs, "chunks": b""}
    for blob, chunk in enumerate(chunks):
        payload = struct.pack("<II", blob, 0) + digest + chunk
        file = with_record(file, b"C", payload)
        index["chunks"] += struct.pack("<I", len(payload)) + digest[:4]
    return with_index(file, msgpack.packb(index))


def ladder(depth, width, keys=()):
    """A fragment of `depth` lists, each of which holds the next `width` times."""
    rows = [[LIST, *[[row + 1]] * width] for row in range(3, depth + 2)]
    return msgpack.packb([[1], [TUPLE, [2], [3]], [TUPLE, *keys], *rows, [LIST]])


def pickled_ladder(depth, width):
    """The same in tuples, for a width of 1 or 2."""
    return b"\x80\x02)" + {1: b"\x85", 2: b"2\x86"}[width] * (depth - 1) + b"."


def deflated(start, filler, mebibytes):
    """`start` and then many `filler` bytes: the deflate data, their CRC and their size."""
    deflater = zlib.compressobj(wbits=-15)
    run = filler * MIB
    head, body = (deflater.compress(x) + deflater.flush(zlib.Z_FULL_FLUSH) for x in (start, run))
    crc = zlib.crc32(start)
    for _ in range(mebibytes):
        crc = zlib.crc32(run, crc)
    return head + body * mebibytes + deflater.flush(), crc, len(start) + mebibytes * MIB


def gzip_bomb(start, filler, mebibytes):
    data, crc, size = deflated(start, filler, mebibytes)
    return b"\x1f\x8b\x08" + bytes(7) + data + struct.pack("<II", crc, size % 2**32)


def zipped(members, edit=lambda archive: None):
    """`edit` may change the directory before it is written."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data)
        edit(archive)
    return buffer.getvalue()


def zip_bomb(name, start, filler, mebibytes, others):
    data, crc, size = deflated(start, filler, mebibytes)

    def declare_deflated(archive):
        entry = archive.getinfo(name)
        entry.compress_type, entry.CRC, entry.file_size = zipfile.ZIP_DEFLATED, crc, size

    file = bytearray(zipped({name: data, **others}, declare_deflated))
    file[8] = zipfile.ZIP_DEFLATED
    return bytes(file)


def npy(header):
    return b"\x93NUMPY\2\0" + struct.pack("<I", len(header)) + header


def safetensors(header):
    return struct.pack("<Q", len(header)) + header


ENVELOPE = {"float": "f32", "int": "i32", "format": "x", "version": "0.21.0", "settings": "x"}


def mpk(item):
    return b"\x82\xa8metadata" + msgpack.packb(ENVELOPE) + b"\xa4item" + item


def burnpack(header):
    return b"NRUB" + struct.pack("<HI", 1, len(header)) + header

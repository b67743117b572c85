"""Writes the seeds in fuzz/corpus: ./dev run python fuzz/make_seeds.py

The comments in readers.cpp and round_trips.cpp say what each target makes of its input. The files
named finding-* are inputs that once showed a fault; they are added by hand.
"""

import argparse
import collections
import io
import json
import pickle
import struct
import subprocess
import tempfile
import zipfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import msgpack
import numpy as np
import torch
import zstandard
from torch.distributed.checkpoint.state_dict_saver import save as save_distributed

HERE = Path(__file__).resolve().parent
WRITABLE_FORMAT_COUNT = 9
RECORD_MARKER = b"\xccKZR"

Seeds = Iterator[tuple[str, bytes]]


def weights() -> dict[Any, Any]:
    tied = torch.arange(6.0).reshape(2, 3)
    return {"a.weight": tied, "b.weight": tied, "mask": torch.tensor([True, False])}


def training_state() -> dict[Any, Any]:
    loop: list[Any] = [1.5, None, b"\xff", "é", 2**70]
    loop.append(loop)
    return {"model": weights(), 0: (loop, {3}), "half": torch.ones(2, dtype=torch.bfloat16)}


def python_values() -> dict[Any, Any]:
    return {
        "arrays": [np.asfortranarray(np.eye(2, 3, dtype=">f4")), np.int16(3), np.array(["ab"])],
        "maps": [collections.Counter("a"), collections.defaultdict(list, a=[])],
        "others": [argparse.Namespace(lr=0.1), frozenset([1]), bytearray(b"x"), 1j, 300, -(2**40)],
    }


def odd_tensors() -> dict[Any, Any]:
    whole = torch.arange(12, dtype=torch.int16).reshape(3, 4)
    return {
        "views": [whole.T, whole[1:, ::2], whole[0].expand(2, 4), torch.tensor([1j]).conj()],
        "sparse": torch.eye(2).to_sparse(),
        "quantized": torch.quantize_per_tensor(torch.ones(2), 0.5, 1, torch.qint8),
        "meta": torch.empty(3, device="meta"),
        "float8": torch.zeros(2, dtype=torch.float8_e4m3fn),
    }


def written(write: Callable[[io.BytesIO], object]) -> bytes:
    buffer = io.BytesIO()
    write(buffer)
    return buffer.getvalue()


def saved(tree: object, **options: Any) -> bytes:
    return written(lambda file: torch.save(tree, file, **options))


def converted(file: bytes, to: str) -> bytes:
    command = ["ckpt", "convert", "-", "-", "--to", to]
    return subprocess.run(command, input=file, stdout=subprocess.PIPE, check=True).stdout


def bundle(files: Mapping[str, bytes]) -> bytes:
    return b"".join(b"\n=file=%b\n%b" % (name.encode(), data) for name, data in files.items())


def bundle_of_directory(fill: Callable[[Path], object]) -> bytes:
    with tempfile.TemporaryDirectory() as name:
        fill(Path(name))
        files = sorted(path for path in Path(name).rglob("*") if path.is_file())
        contents = {str(path.relative_to(name)): path.read_bytes() for path in files}
    return bundle(contents).replace(name.encode(), b"x" * len(name))


def unzipped(file: bytes) -> dict[str, bytes]:
    with zipfile.ZipFile(io.BytesIO(file)) as archive:
        return {name: archive.read(name) for name in archive.namelist() if "debug" not in name}


def records(ckz: bytes) -> list[tuple[bytes, bytes]]:
    """The type and the decompressed payload of each."""
    return [
        (record[:1], zstandard.decompress(record[20:]) if record[1] else record[20:])
        for record in ckz.split(RECORD_MARKER)[1:]
    ]


def expanded(ckz: bytes) -> bytes:
    """With no record compressed. The target fills in the framing."""
    file, offset = ckz[:24], 0
    for kind, payload in records(ckz):
        if kind == b"I":
            index = msgpack.unpackb(payload)
            index["fragments"][0][1] = offset
            payload = msgpack.packb(index)
        file += RECORD_MARKER + kind + bytes(19) + payload
        offset = len(file) if kind == b"T" else offset
    return file


def node_table(tree: object) -> bytes:
    fragment = dict(records(converted(saved(tree), "ckz")))[b"T"]
    table = msgpack.unpackb(fragment)
    table[0] = table[1][2]
    return bytes(msgpack.packb(table))


def ckz_seeds() -> Seeds:
    master = torch.randn(2048)
    yield "state", expanded(converted(saved(training_state()), "ckz"))
    yield "compressed", converted(saved(python_values()), "ckz")
    yield "blocks", expanded(converted(saved({"zeros": torch.zeros(40_000)}), "ckz"))
    yield "predicted", expanded(converted(saved([master.round(), master.round()]), "ckz"))


def codec_seeds() -> Seeds:
    float32, count = 11, 700
    blocks = {
        "normal": torch.randn(count),
        "sparse": torch.randn(count) * (torch.rand(count) < 0.1),
        "periodic": torch.randn(7).repeat(100),
    }
    for predictor, (name, block) in enumerate(blocks.items()):
        coded = dict(records(converted(saved(block), "ckz")))[b"C"][29:]
        yield name, struct.pack("<BBH", float32, 2 * predictor, count - 1) + coded


def pickle_seeds() -> Seeds:
    for protocol in [1, 2, 5]:
        yield f"protocol-{protocol}", pickle.dumps(python_values(), protocol)
    yield "legacy", saved(training_state(), _use_new_zipfile_serialization=False)


def zip_seeds() -> Seeds:
    layer = torch.nn.Linear(2, 1)
    script = written(lambda file: torch.jit.save(torch.jit.script(layer), file))
    arrays: dict[str, Any] = {"a": np.eye(2, dtype=">f2"), "b": np.array({"c": 1})}
    npz = converted(saved({"a": np.ones(2), 1: [None]}), "npz")
    yield "state", bundle(unzipped(converted(saved(training_state()), "pt")))
    yield "tensors", bundle(unzipped(saved(odd_tensors())))
    yield "module", bundle(unzipped(saved([layer, layer.state_dict()])))
    yield "script", bundle(unzipped(script))
    yield "arrays", bundle(unzipped(written(lambda file: np.savez(file, **arrays))))
    yield "whole.pt", saved(weights())
    yield "whole.npz", npz
    yield "deflated.npz", written(lambda file: np.savez_compressed(file, **arrays))
    yield "fortran.npy", written(lambda file: np.save(file, np.eye(2, 3, order="F")))
    yield "structured.npy", written(lambda file: np.save(file, np.zeros(2, "i2,(2,)f4,U1")))


def safetensors_seeds() -> Seeds:
    header = {
        "__metadata__": {"format": "pt"},
        "a": {"dtype": "F32", "shape": [2, 3], "data_offsets": [0, 24]},
        "b": {"dtype": "BOOL", "shape": [2], "data_offsets": [24, 26]},
        "c": {"dtype": "F32", "shape": [2, 3], "data_offsets": [26, 50]},
    }
    plain = {"header": json.dumps(header).encode(), "data": bytes(50)}
    yield "plain", bundle(plain)
    yield "carried", bundle({**plain, "tree": node_table(weights()), "ties": b"\2\0"})
    yield "whole", converted(saved(training_state()), "safetensors")


def burn_seeds() -> Seeds:
    for to in ["mpk", "json", "bpk", "mpk.gz"]:
        yield f"state.{to}", converted(saved(training_state()), to)
    for name in ["model.mpk", "model.bpk"]:
        yield name, (HERE.parent / "tests/burn/fixtures" / name).read_bytes()


def directory_seeds() -> Seeds:
    shard = converted(saved({"w": torch.ones(2)}), "safetensors")
    index = json.dumps({"metadata": {"total_size": 8}, "weight_map": {"w": "w.safetensors"}})
    history = [{"step": 2, "eval_loss": float("nan")}]
    progress = {"global_step": 2, "best_model_checkpoint": "checkpoint-2", "log_history": history}
    trainer = {"trainer_state.json": json.dumps(progress).encode(), "model.safetensors": shard}
    small = pickle.dumps({"epoch": 1, "global_step": 5, "state_dict": {}})
    state = {"a": {"w": torch.ones(2, 2)}, "b": [1]}
    yield "dcp", bundle_of_directory(lambda path: save_distributed(state, checkpoint_id=path))
    yield (
        "sharded",
        bundle({"model.safetensors.index.json": index.encode(), "w.safetensors": shard}),
    )
    yield "trainer", bundle(trainer)
    yield "trainer-run", bundle({f"checkpoint-2/{name}": data for name, data in trainer.items()})
    names = ["epoch=1-step=5-val_loss=0.25.ckpt", "last-v1.ckpt", "e_01_1e-3.pt", "step2/a.pt"]
    yield "names", bundle({"latest": b"step2\n", **dict.fromkeys(names, small)})
    log = {"valid/epoch-1/Loss.log": b"0.5,2\n", "checkpoint/model-1.mpk": b"\x81\xa4item\x01"}
    yield "burn-run", bundle(log)


def round_trip_seeds() -> Seeds:
    trees = [training_state(), {"a": weights(), 1: [2.5, ("b", None)], "c": {}}]
    tables = [node_table(tree) for tree in trees]
    for number in range(WRITABLE_FORMAT_COUNT):
        yield f"format-{number}", bytes([number]) + tables[number % 2]
    yield "objects", b"\1" + node_table([python_values(), odd_tensors()])


def main() -> None:
    torch.manual_seed(0)
    for target, seeds in {
        "burn": burn_seeds,
        "ckz": ckz_seeds,
        "codec": codec_seeds,
        "directory": directory_seeds,
        "pickle": pickle_seeds,
        "round_trip": round_trip_seeds,
        "safetensors": safetensors_seeds,
        "zip": zip_seeds,
    }.items():
        directory = HERE / "corpus" / target
        directory.mkdir(parents=True, exist_ok=True)
        for name, data in seeds():
            (directory / name).write_bytes(data)


if __name__ == "__main__":
    main()

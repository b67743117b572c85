"""What a user would write in Python to load and save each format, at its fastest settings."""

import gzip
import json
import pickle
import struct
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import msgpack
import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch.distributed.checkpoint import state_dict_loader, state_dict_saver
from torch.distributed.checkpoint.filesystem import FileSystemReader

Tensors = dict[str, torch.Tensor]

BURN_METADATA = {"float": "f32", "int": "i32", "format": "", "version": "0.21.0", "settings": ""}


def named_tensors(tree: object, prefix: str = "") -> Iterator[tuple[str, torch.Tensor]]:
    if isinstance(tree, torch.Tensor):
        yield prefix[:-1], tree
    elif isinstance(tree, dict):
        for key, value in tree.items():
            yield from named_tensors(value, f"{prefix}{key}.")


def load_pt(path: Path) -> Any:
    return torch.load(path, mmap=True)


def save_safetensors(tree: object, path: Path) -> None:
    tensors, seen = {}, set()
    for name, tensor in named_tensors(tree):
        tensors[name] = tensor.clone() if tensor.data_ptr() in seen else tensor
        seen.add(tensor.data_ptr())
    save_file(tensors, path)


def save_shards(tree: object, directory: Path, largest: int = 0) -> None:
    shards: list[Tensors] = [{}]
    filled = 0
    for name, tensor in named_tensors(tree):
        if filled and filled + tensor.nbytes > largest:
            shards.append({})
            filled = 0
        shards[-1][name] = tensor
        filled += tensor.nbytes
    directory.mkdir()
    weight_map = {}
    for number, shard in enumerate(shards, 1):
        file = f"model-{number:05}-of-{len(shards):05}.safetensors"
        save_safetensors(shard, directory / file)
        weight_map.update(dict.fromkeys(shard, file))
    index = {"metadata": {"total_size": 0}, "weight_map": weight_map}
    (directory / "model.safetensors.index.json").write_text(json.dumps(index))


def load_shards(directory: Path) -> Tensors:
    index = json.loads((directory / "model.safetensors.index.json").read_text())
    files = sorted(set(index["weight_map"].values()))
    return {name: tensor for file in files for name, tensor in load_file(directory / file).items()}


def save_npz(tree: object, path: Path) -> None:
    arrays: dict[str, Any] = {name: tensor.numpy() for name, tensor in named_tensors(tree)}
    np.savez(path, **arrays)


def load_npz(path: Path) -> Tensors:
    with np.load(path) as arrays:
        return {name: torch.from_numpy(array) for name, array in arrays.items()}


def bytes_of(tensor: torch.Tensor) -> memoryview:
    return tensor.reshape(-1).numpy().view(np.uint8).data


def floats_from(data: Any, shape: list[int]) -> torch.Tensor:
    return torch.frombuffer(data, dtype=torch.float32).reshape(shape)


def burn_record(tree: object, spell: Callable[[memoryview], object]) -> object:
    item = {
        name: {"bytes": spell(bytes_of(tensor)), "shape": list(tensor.shape), "dtype": "F32"}
        for name, tensor in named_tensors(tree)
    }
    return {"metadata": BURN_METADATA, "item": item, "_b": []}


def write_maybe_gzipped(path: Path, data: bytes) -> None:
    path.write_bytes(gzip.compress(data, compresslevel=1) if path.suffix == ".gz" else data)


def read_maybe_gzipped(path: Path) -> bytes:
    return gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()


def save_mpk(tree: object, path: Path) -> None:
    write_maybe_gzipped(path, msgpack.packb(burn_record(tree, lambda data: data)))


def load_mpk(path: Path) -> Tensors:
    item = msgpack.unpackb(read_maybe_gzipped(path))["item"]
    return {name: floats_from(entry["bytes"], entry["shape"]) for name, entry in item.items()}


def save_json(tree: object, path: Path) -> None:
    record = burn_record(tree, memoryview.tolist)
    write_maybe_gzipped(path, json.dumps(record, separators=(",", ":")).encode())


def load_json(path: Path) -> Tensors:
    item = json.loads(read_maybe_gzipped(path))["item"]
    return {
        name: floats_from(bytearray(entry["bytes"]), entry["shape"]) for name, entry in item.items()
    }


def save_bpk_stand_in(tree: object, path: Path) -> None:
    """Burnpack's layout, with MessagePack in place of CBOR to spare the project a dependency."""
    tensors = dict(named_tensors(tree))
    entries, end = {}, 0
    for name, tensor in tensors.items():
        extent = [end, end + tensor.nbytes]
        entries[name] = {"dtype": "F32", "shape": list(tensor.shape), "data_offsets": extent}
        end += tensor.nbytes + -tensor.nbytes % 256
    header = msgpack.packb({"tensors": entries})
    with path.open("wb") as file:
        file.write(struct.pack("<I", len(header)) + header + bytes(-(4 + len(header)) % 256))
        for tensor in tensors.values():
            file.write(bytes_of(tensor))
            file.write(bytes(-tensor.nbytes % 256))


def load_bpk_stand_in(path: Path) -> Tensors:
    data = np.memmap(path, mode="c").data
    (length,) = struct.unpack_from("<I", data)
    start = 4 + length + -(4 + length) % 256
    return {
        name: floats_from(data[start:][slice(*entry["data_offsets"])], entry["shape"])
        for name, entry in msgpack.unpackb(data[4 : 4 + length])["tensors"].items()
    }


def save_legacy(tree: object, path: Path) -> None:
    torch.save(tree, path, _use_new_zipfile_serialization=False)


def save_dcp(tree: object, path: Path) -> None:
    state_dict_saver.save(dict(named_tensors(tree)), checkpoint_id=path, no_dist=True)


def load_dcp(path: Path) -> Tensors:
    entries: dict[str, Any] = FileSystemReader(path).read_metadata().state_dict_metadata
    tensors = {name: torch.empty(entry.size) for name, entry in entries.items()}
    state_dict_loader.load(tensors, checkpoint_id=path, no_dist=True)
    return tensors


def save_trainer(tree: object, directory: Path) -> None:
    """A third is the model, and the rest the optimizer's state."""
    tensors = list(named_tensors(tree))
    directory.mkdir()
    save_safetensors(dict(tensors[: len(tensors) // 3]), directory / "model.safetensors")
    torch.save(dict(tensors[len(tensors) // 3 :]), directory / "optimizer.pt")
    (directory / "trainer_state.json").write_text(json.dumps({"global_step": 20}))


def load_trainer(directory: Path) -> object:
    return {
        "model": load_file(directory / "model.safetensors"),
        "optimizer": load_pt(directory / "optimizer.pt"),
        "trainer_state": json.loads((directory / "trainer_state.json").read_text()),
    }


def save_script(tree: object, path: Path) -> None:
    module = torch.nn.Module()
    for name, tensor in named_tensors(tree):
        module.register_buffer(name.replace(".", "_"), tensor)
    torch.jit.save(torch.jit.script(module), path)


def load_script(path: Path) -> object:
    load: Callable[[Path], torch.nn.Module] = torch.jit.load
    return load(path).state_dict()


def save_pickle(tree: object, path: Path) -> None:
    with path.open("wb") as file:
        pickle.dump({name: tensor.numpy() for name, tensor in named_tensors(tree)}, file, 5)


def load_pickle(path: Path) -> Tensors:
    with path.open("rb") as file:
        return {name: torch.from_numpy(array) for name, array in pickle.load(file).items()}


def save_npy(tree: object, path: Path) -> None:
    np.save(path, torch.cat([tensor.reshape(-1) for _, tensor in named_tensors(tree)]).numpy())


def load_npy(path: Path) -> torch.Tensor:
    return torch.from_numpy(np.load(path, mmap_mode="c"))

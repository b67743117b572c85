"""Storage for torch.distributed.checkpoint: a ckz for each rank, and one commit.

dcp.save(state, storage_writer=libckpt.distributed.StorageWriter("run/step-100"))
dcp.load(state, storage_reader=libckpt.distributed.StorageReader("run/step-100"))
"""

import dataclasses
import io
import re
import secrets
from pathlib import Path
from typing import Any

import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.metadata import MetadataIndex, TensorProperties
from torch.distributed.checkpoint.planner import LoadItemType, WriteItemType
from torch.distributed.checkpoint.storage import WriteResult
from torch.futures import Future

from . import _core, _torch
from ._checkpoint import Checkpoint, open
from ._files import PathLike, local_path, open_checkpoint, require_local, resolve
from ._manager import Metrics, numbers_in
from ._parts import parts_within, restoring
from ._values import Translator
from ._whole import save

__all__ = ["StorageReader", "StorageWriter"]

_COMMIT = ".metadata"
_RANK_FILE = re.compile(r"__\d+_(\w{16}\.ckz|\d+\.distcp)")
# What a rank leaves when it is killed in mid-save.
_TEMPORARY = re.compile(r"\.(__\d+_|\.metadata).*\.ckpt-tmp")


def _completed(result: Any) -> Future[Any]:
    future: Future[Any] = Future()
    future.set_result(result)
    return future


class _Storage:
    def __init__(self, path: PathLike | None, threads: int) -> None:
        self._path: Path | None = None
        self._threads = threads
        self.reset(path)

    def reset(self, checkpoint_id: PathLike | None = None) -> None:
        if checkpoint_id:
            self._path = require_local(checkpoint_id, "a distributed checkpoint").absolute()

    @property
    def checkpoint_id(self) -> Path:
        if self._path is None:
            raise ValueError("give the directory to the constructor, or as `checkpoint_id`")
        return self._path

    @classmethod
    def validate_checkpoint_id(cls, checkpoint_id: PathLike) -> bool:
        return local_path(checkpoint_id) is not None


class StorageWriter(_Storage, dcp.StorageWriter):
    """Saves to a directory that all ranks share. What it held stays whole until the commit."""

    def __init__(
        self,
        path: PathLike | None = None,
        *,
        step: int | None = None,
        metrics: Metrics | None = None,
        threads: int = 0,
    ) -> None:
        super().__init__(path, threads)
        about = {"step": step, "metrics": numbers_in(metrics) or None}
        self._metadata = {key: value for key, value in about.items() if value is not None}
        self._rank = 0

    def set_up_storage_writer(self, is_coordinator: bool, *args: Any, **kwargs: Any) -> None:
        if not kwargs.get("use_collectives", True):
            raise ValueError("committing once for all ranks needs use_collectives=True")
        self._rank = kwargs.get("rank", 0)

    def prepare_local_plan(self, plan: dcp.SavePlan) -> dcp.SavePlan:
        return plan

    def prepare_global_plan(self, plans: list[dcp.SavePlan]) -> list[dcp.SavePlan]:
        return plans

    def write_data(self, plan: dcp.SavePlan, planner: dcp.SavePlanner) -> Future[list[WriteResult]]:
        # A new name for each save, so that the directory's last checkpoint is not overwritten.
        file = f"__{self._rank}_{secrets.token_hex(8)}.ckz"
        contents: dict[str, Any] = {}
        results = []
        for item in plan.items:
            # An empty shard may have the offsets of a full one.
            if item.tensor_data is not None and not all(item.tensor_data.chunk.sizes):
                continue
            name = item.index.fqn
            key = name if name not in contents else f"{name}@{len(contents)}"
            data: Any = planner.resolve_data(item)
            if item.type == WriteItemType.BYTE_IO:
                if isinstance(planner, dcp.DefaultSavePlanner):
                    # What could not be loaded without unpickling is an error now.
                    Translator().tree_of(planner.lookup_object(item.index), name)
                contents[key] = data.getvalue()
            else:
                contents[key] = data.detach()
            size = len(contents[key]) if item.tensor_data is None else data.nbytes
            results.append(WriteResult(item.index, size, {"file": file, "key": key}))
        _core.make_run_directory(self.checkpoint_id)
        if contents:
            save(contents, self.checkpoint_id / file, threads=self._threads)
        return _completed(results)

    def finish(self, metadata: dcp.Metadata, results: list[list[WriteResult]]) -> None:
        places = {result.index: result.storage_data for rank in results for result in rank}
        paths = metadata.planner_data if isinstance(metadata.planner_data, dict) else {}
        index = {
            name: _describe(name, item, places) | ({"path": paths[name]} if name in paths else {})
            for name, item in metadata.state_dict_metadata.items()
        }
        files = {place["file"] for place in places.values()}
        if absent := [file for file in files if not (self.checkpoint_id / file).exists()]:
            raise FileNotFoundError(
                f"{self.checkpoint_id} lacks {absent[0]}; all ranks must share it"
            )
        save(index, self.checkpoint_id / _COMMIT, metadata=self._metadata)
        for path in self.checkpoint_id.iterdir():
            is_replaced = _RANK_FILE.fullmatch(path.name) and path.name not in files
            if is_replaced or _TEMPORARY.fullmatch(path.name):
                path.unlink(missing_ok=True)


def _describe(name: str, item: Any, places: dict[MetadataIndex, Any]) -> dict[str, Any]:
    if not isinstance(item, dcp.TensorStorageMetadata):
        return {"chunks": [places[MetadataIndex(name)]]}
    chunks = [
        places[MetadataIndex(name, box.offsets)]
        | {"offsets": tuple(box.offsets), "sizes": tuple(box.sizes)}
        for box in item.chunks
        if all(box.sizes)
    ]
    dtype = _torch.name_of(item.properties.dtype)
    return {"dtype": dtype, "shape": tuple(item.size), "chunks": chunks}


class StorageReader(_Storage, dcp.StorageReader):
    """Loads what StorageWriter saved, on any number of ranks. `path` may be like "run@latest"."""

    def __init__(self, path: PathLike | None = None, *, threads: int = 0) -> None:
        # The directory's name, if it was not given but looked up.
        self._found: str | None = None
        super().__init__(path, threads)
        self._places: dict[MetadataIndex, Any] = {}

    def reset(self, checkpoint_id: PathLike | None = None) -> None:
        super().reset(checkpoint_id)
        if checkpoint_id:
            given, self._path = self._path, resolve(self.checkpoint_id)
            self._found = self._path.name if self._path != given else None

    def read_metadata(self) -> dcp.Metadata:
        with open(self.checkpoint_id / _COMMIT) as commit:
            if commit.format != "ckz":
                raise ValueError(f"PyTorch wrote {self.checkpoint_id}; use its FileSystemReader")
            index = commit.load()
        items: dict[str, Any] = {}
        places = {}
        for name, item in index.items():
            for chunk in item["chunks"]:
                places[MetadataIndex(name, chunk.get("offsets"))] = chunk
            items[name] = _tensor_metadata(item) if "dtype" in item else dcp.BytesStorageMetadata()
        paths = {name: tuple(item["path"]) for name, item in index.items() if "path" in item}
        return dcp.Metadata(items, planner_data=paths or None, storage_data=places)

    def set_up_storage_reader(self, metadata: dcp.Metadata, *args: Any, **kwargs: Any) -> None:
        self._places = metadata.storage_data

    def prepare_local_plan(self, plan: dcp.LoadPlan) -> dcp.LoadPlan:
        return dataclasses.replace(plan, storage_data=self._found)

    def prepare_global_plan(self, plans: list[dcp.LoadPlan]) -> list[dcp.LoadPlan]:
        if len(found := {plan.storage_data for plan in plans} - {None}) > 1:
            raise ValueError(
                f"the ranks found different checkpoints ({', '.join(sorted(found))}); "
                "wait for the save in flight, or give them all one path"
            )
        return plans

    def read_data(self, plan: dcp.LoadPlan, planner: dcp.LoadPlanner) -> Future[None]:
        files: dict[str, Checkpoint] = {}
        requests, sources, targets = [], [], []
        for request in plan.items:
            if request.type == LoadItemType.TENSOR and not all(request.lengths):
                continue
            place = self._places[request.storage_index]
            if place["file"] not in files:
                files[place["file"]] = self._open_rank_file(place["file"])
            stored = files[place["file"]].tree[place["key"]]
            if request.type == LoadItemType.BYTE_IO:
                planner.load_bytes(request, _made_safe(stored))
                continue
            box = zip(request.storage_offsets, request.lengths, strict=True)
            requests.append(request)
            sources.append(stored.view(tuple(slice(at, at + length) for at, length in box)))
            targets.append(planner.resolve_tensor(request).detach())
        self._fill(requests, sources, targets)
        for request, target in zip(requests, targets, strict=True):
            planner.commit_tensor(request, target)
        return _completed(None)

    def _open_rank_file(self, name: str) -> Checkpoint:
        if not _RANK_FILE.fullmatch(name):
            raise _core.CorruptError(f"{self.checkpoint_id}: {name!r} is not a rank's file")
        return open(self.checkpoint_id / name)

    def _fill(self, requests: list[Any], sources: list[Any], targets: list[Any]) -> None:
        """All at once, on all cores. Like PyTorch's reader, it casts."""
        names = [f"{request.storage_index.fqn}#{number}" for number, request in enumerate(requests)]
        translator = Translator()
        stored = translator.tree_of(dict(zip(names, sources, strict=True)))
        filled = dict(zip(names, targets, strict=True))
        parts = parts_within(filled)
        options = _core.RestoreOptions(True, True, "", {}, False, self._threads)
        with restoring(parts):
            _core.load_into(parts, _core.Checkpoint(stored, translator.tree_of({})), options)
        # A target that is no plain view of memory was replaced instead.
        for name, target in zip(names, targets, strict=True):
            if filled[name] is not target:
                target.copy_(filled[name])


def _tensor_metadata(item: dict[str, Any]) -> dcp.TensorStorageMetadata:
    dtype: Any = _torch.constant(item["dtype"])
    boxes = [
        dcp.ChunkStorageMetadata(torch.Size(chunk["offsets"]), torch.Size(chunk["sizes"]))
        for chunk in item["chunks"]
    ]
    return dcp.TensorStorageMetadata(TensorProperties(dtype), torch.Size(item["shape"]), boxes)


def _made_safe(stored: bytes) -> io.BytesIO:
    """The planner unpickles what it is given, so it gets a value that we read, saved afresh."""
    translator = Translator()
    source = open_checkpoint(io.BytesIO(stored), None, whole=True)
    safe = io.BytesIO()
    torch.save(source.root.read(translator), safe)
    translator.warn_of_unknown()
    safe.seek(0)
    return safe

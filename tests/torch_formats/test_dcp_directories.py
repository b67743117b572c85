"""Directories of torch.distributed.checkpoint open as one tree."""

import dataclasses
import io
import itertools
import pickle
import random

import pytest
import torch
import torch.distributed.checkpoint as dcp
from support.trees import assert_same_tree
from torch.distributed.checkpoint.filesystem import SerializationFormat
from torch.distributed.checkpoint.metadata import ChunkStorageMetadata, MetadataIndex

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is")


def training_state():
    torch.manual_seed(0)
    return {
        "model": {"fc.weight": torch.randn(3, 4), "empty": torch.ones(0, 2).half()},
        "optimizer": {
            "state": {"fc.weight": {"step": torch.tensor(2.0)}},
            "param_groups": [{"lr": 0.1, "betas": (0.9, 0.99), "params": ["fc.weight"]}],
        },
        "step": 7,
    }


def edit_metadata(directory, edit):
    metadata = pickle.loads((directory / ".metadata").read_bytes())
    edit(metadata)
    (directory / ".metadata").write_bytes(pickle.dumps(metadata))


def boxes(rng, shape):
    """A random grid, as the offsets and the slices of each cell."""
    cuts = [sorted({0, size, *rng.choices(range(size), k=rng.randrange(3))}) for size in shape]
    for cell in itertools.product(*map(itertools.pairwise, cuts)):
        yield tuple(start for start, _ in cell), tuple(itertools.starmap(slice, cell))


def save_sharded(directory, tensors):
    """PyTorch writes each cell as a tensor, and the metadata then makes them shards."""
    rng = random.Random(0)
    cells = {name: dict(boxes(rng, tensor.shape)) for name, tensor in tensors.items()}
    state = {
        f"{name}{at}": tensors[name][cut].clone()
        for name in tensors
        for at, cut in cells[name].items()
    }
    dcp.save(state, storage_writer=dcp.FileSystemWriter(directory, thread_count=3))

    def gather(metadata):
        described, metadata.state_dict_metadata = metadata.state_dict_metadata, {}
        places = {index.fqn: place for index, place in metadata.storage_data.items()}
        metadata.storage_data = {
            MetadataIndex(name, at): places[f"{name}{at}"] for name in tensors for at in cells[name]
        }
        for name, tensor in tensors.items():
            chunks = [
                ChunkStorageMetadata(torch.Size(at), state[f"{name}{at}"].shape)
                for at in cells[name]
            ]
            rng.shuffle(chunks)
            first = described[f"{name}{(0,) * tensor.dim()}"]
            metadata.state_dict_metadata[name] = dataclasses.replace(
                first, size=tensor.shape, chunks=chunks
            )

    edit_metadata(directory, gather)


@pytest.mark.parametrize("serialization", SerializationFormat)
def test_tree_is_nested_again(ckpt, converted, tmp_path, serialization):
    writer = dcp.FileSystemWriter(tmp_path / "d", serialization_format=serialization)
    dcp.save(training_state(), storage_writer=writer)
    assert ckpt.json("inspect", tmp_path / "d")["format"] == "dcp"
    assert_same_tree(torch.load(converted(tmp_path / "d", "pt")), training_state())


def test_shards_are_joined_as_pytorch_joins_them(converted, tmp_path):
    rng = random.Random(1)
    shapes = [[rng.choice([1, 2, 5, 9]) for _ in range(rng.randrange(4))] for _ in range(20)]
    shapes += [(700, 500), (40, 50, 60), (3, 200_000), (300_000,)] * 2
    tensors = {
        f"t{number}": torch.randn(shape).to(rng.choice([torch.bfloat16, torch.float64]))
        for number, shape in enumerate(shapes)
    }
    save_sharded(tmp_path / "d", tensors)
    expected = {name: torch.empty_like(tensor) for name, tensor in tensors.items()}
    dcp.load(expected, checkpoint_id=tmp_path / "d")
    assert_same_tree(expected, tensors)
    assert_same_tree(torch.load(converted(tmp_path / "d", "pt")), tensors)


def test_lightning_keeps_the_rest_in_meta_pt(converted, tmp_path):
    dcp.save({"state_dict": {"w": torch.ones(2)}}, checkpoint_id=tmp_path / "d")
    torch.save({"global_step": 5}, tmp_path / "d/meta.pt")
    expected = {"state_dict": {"w": torch.ones(2)}, "global_step": 5}
    assert_same_tree(torch.load(converted(tmp_path / "d", "pt")), expected)


def test_directory_of_ckz_files(ckpt, saved, converted, tmp_path):
    weight, directory = torch.randn(4, 6), tmp_path / "d"
    directory.mkdir()
    torch.save(7, step := io.BytesIO())
    chunks = []
    for rank, part in enumerate(weight.chunk(2, dim=1)):
        ckpt("convert", saved({"w": part, "step": step.getvalue()}), directory / f"__{rank}.ckz")
        chunks += [{"file": f"__{rank}.ckz", "key": "w", "offsets": (0, 3 * rank), "sizes": (4, 3)}]
    assert "never finished" in ckpt("convert", directory, tmp_path / "no.pt", status=2).stderr
    plan = {
        "model.w": {"path": ("model", "w"), "dtype": "float32", "shape": (4, 6), "chunks": chunks},
        "step": {"chunks": [{"file": "__0.ckz", "key": "step"}]},
    }
    converted(saved(plan), "ckz").rename(directory / ".metadata")
    ckpt("verify", directory)
    assert_same_tree(torch.load(converted(directory, "pt")), {"model": {"w": weight}, "step": 7})


def lose_a_shard(directory):
    edit_metadata(directory, lambda metadata: metadata.state_dict_metadata["w"].chunks.pop())


def repeat_a_shard(directory):
    def repeat(metadata):
        chunks = metadata.state_dict_metadata["w"].chunks
        chunks[0] = chunks[1]

    edit_metadata(directory, repeat)


def point_outside(directory):
    def point(metadata):
        for place in metadata.storage_data.values():
            place.relative_path = f"../d/{place.relative_path}"

    edit_metadata(directory, point)


def flip_a_bit(directory):
    data = bytearray((path := directory / "__0_0.distcp").read_bytes())
    data[data.index(b"\0\0\x80\x3f")] ^= 1
    path.write_bytes(data)


def truncate(directory):
    (path := directory / "__0_0.distcp").write_bytes(path.read_bytes()[:-1])


@pytest.mark.parametrize(
    ("harm", "words"),
    [
        (lose_a_shard, "hold only"),
        (repeat_a_shard, "overlap"),
        (point_outside, "outside"),
        (flip_a_bit, "CRC"),
        (truncate, "truncated"),
        (lambda directory: (directory / "__0_0.distcp").unlink(), "missing"),
        (lambda directory: (directory / ".metadata").unlink(), "never finished"),
    ],
)
def test_damage(ckpt, tmp_path, harm, words):
    save_sharded(tmp_path / "d", {"w": torch.ones(20, 20, 20)})
    ckpt("verify", tmp_path / "d")
    harm(tmp_path / "d")
    result = ckpt("verify", tmp_path / "d", status=1)
    assert words in result.stdout + result.stderr

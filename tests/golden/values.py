"""What the golden files hold beside random numbers. Like those files, it may only be added to."""

import argparse
import collections
import dataclasses
import enum
import pathlib
import types

import numpy as np
import torch
from burn.records import record, stored

import libckpt

# Dtypes that PyTorch lacks, with safetensors' name and the bytes of eight elements.
PACKED = {
    "float4_e2m1fn": ("F4", b"1234"),
    "float6_e2m3": ("F6_E2M3", b"abcdef"),
    "float6_e3m2": ("F6_E3M2", b"ghijkl"),
}


@libckpt.register
class Colour(enum.Enum):
    RED = 1


@libckpt.register
@dataclasses.dataclass
class Config:
    width: int
    colour: Colour


@libckpt.register
class Tagged(torch.Tensor):
    pass


class Keyworded:
    def __new__(cls, *, size):
        made = super().__new__(cls)
        made.size = size
        return made

    def __getnewargs_ex__(self):
        return (), {"size": self.size}

    def __repr__(self):
        return f"Keyworded({self.size})"


class Computed:
    """Its pickle calls what another call gives."""

    def __reduce__(self):
        return "a-b".split, ("-",)


def grid():
    return torch.arange(8.0).reshape(2, 4) / 2


def tensors():
    tagged = grid().as_subclass(Tagged)
    tagged.tag = "x"
    tied = grid()
    quantized = (torch.qint8, torch.quint8, torch.qint32, torch.quint4x2, torch.quint2x4)
    scales, zeros = torch.tensor([0.5, 0.25]), torch.tensor([0, 1])
    return {
        "parameter": torch.nn.Parameter(grid()),
        "frozen": torch.nn.Parameter(grid(), requires_grad=False),
        "leaf": grid().requires_grad_(),
        "tagged": tagged,
        "tied": [tied, tied.detach()],
        "meta": torch.empty(2, 3, dtype=torch.int16, device="meta"),
        "quantized": [torch.quantize_per_tensor(grid(), 0.5, 1, dtype) for dtype in quantized],
        "per channel": torch.quantize_per_channel(grid(), scales, zeros, 0, torch.qint8),
        "coo": torch.nn.Parameter(grid().to_sparse()),
        "csr": grid().to_sparse_csr(),
        "bsc": grid().to_sparse_bsc((1, 2)),
        "constants": [torch.bfloat16, torch.Size([2, 3]), torch.device("cuda:1"), torch.strided],
    }


def arrays():
    return {
        "plain": np.arange(6, dtype=np.int16).reshape(2, 3),
        "big-endian": np.arange(3, dtype=">f4"),
        "text": np.array(["a", "bc"]),
        "dates": np.array(["2020-01-02"], "datetime64[D]"),
        "records": np.array([(1, 0.5)], [("a", "i2"), ("b", "f8")]),
        "objects": np.array([None, {"a": 1}], object),
        "scalars": [np.float32(0.5), np.bool_(True), np.str_("a"), np.dtype(">i2")],
    }


def python_values():
    """Each kind that docs/python.md lists. All are small, so that repr() shows them whole."""
    shared, loop = [1], []
    loop.append(loop)
    return {
        "scalars": [None, False, -1, 2**64, -0.0, float("nan"), 1 - 2j, "é", b"\0", bytearray(1)],
        "keys": {0: 1, "0": 2, None: 3, 0.5: 4, (1, "a"): 5, b"": 6, Colour.RED: 7},
        "sets": [{1, 2}, frozenset([3]), set()],
        "ordered": collections.OrderedDict(b=1, a=2),
        "counter": collections.Counter("aab"),
        "default": collections.defaultdict(list, a=[1]),
        "deque": collections.deque([1, 2], 4),
        "namespaces": [argparse.Namespace(lr=0.1), types.SimpleNamespace(a=())],
        "paths": [pathlib.Path("a/b"), pathlib.PurePosixPath("c"), pathlib.PureWindowsPath("C:/")],
        "own": [Config(3, Colour.RED), Config, int],
        "inert": libckpt.Inert("absent", "Thing", (1,), state={"a": 2}, items=[3]),
        "shared": [shared, shared],
        "loop": loop,
        "state dict": torch.nn.BatchNorm1d(2).state_dict(),
        "tensors": tensors(),
        "arrays": arrays(),
    }


def pickled_values():
    """What only the conversion of a torch.save file brings into a ckz."""
    return {
        "module": torch.nn.Sequential(torch.nn.BatchNorm1d(2), torch.nn.ReLU()),
        "storage": torch.arange(3, dtype=torch.uint8).untyped_storage(),
        "keyworded": Keyworded(size=2),
        "computed": Computed(),
        "arrays": arrays(),
    }


def burn_record():
    weight = {"id": "0123456789abc", "param": stored(grid().numpy(), "Flex32")}
    quantized = {"bytes": b"1234567", "shape": [3], "dtype": {"QFloat": {"value": "Q8S"}}}
    return record({"weight": weight, "quantized": quantized, "relu": None})


def carried_tree():
    """More than the other formats can say in their own words."""
    tied = torch.nn.Parameter(grid())
    return {"model": {"a": tied, "b": tied}, 0: (None, 2**70, [grid().long()], {1})}

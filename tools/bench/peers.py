"""The other tensor compressors, each on one core and at its best."""

import importlib.util
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from measure import DATA, MIB, command

PACKAGES = ("zipnn==0.5.4", "openzl==0.3.0")
# Small pieces stay in the cache and reuse their memory; large ones cost fewer calls.
PIECE_SIZES = (MIB // 2, 4 * MIB)

sys.path.append(str(DATA / "peers"))


def install() -> None:
    """They are not on conda-forge, so they go beside the inputs."""
    if importlib.util.find_spec("zipnn") is None:
        pip = (sys.executable, "-m", "pip", "install", "--quiet", "--no-deps")
        command(*pip, "--target", DATA / "peers", *PACKAGES)
        importlib.invalidate_caches()


@dataclass
class Result:
    size: int = 0
    encode: float = 0  # Seconds.
    decode: float = 0


Codec = tuple[Callable[[torch.Tensor], Any], Callable[[Any], object]]


def distinct_tensors(tree: object) -> list[torch.Tensor]:
    leaves = torch.utils._pytree.tree_leaves(tree)
    return list({t.data_ptr(): t for t in leaves if isinstance(t, torch.Tensor)}.values())


def pieces(tensors: Sequence[torch.Tensor], size: int) -> Iterator[torch.Tensor]:
    for tensor in tensors:
        yield from torch.split(tensor.reshape(-1), size // tensor.element_size())


def raw_bytes(tensor: torch.Tensor) -> bytearray:
    return bytearray(tensor.reshape(-1).view(torch.uint8).numpy().data)


def zipnn_for(dtype: torch.dtype, **options: str) -> Any:
    from zipnn import ZipNN

    return ZipNN(bytearray_dtype=str(dtype).removeprefix("torch."), threads=1, **options)


def zipnn_codec(dtype: torch.dtype) -> Codec:
    coder = zipnn_for(dtype)
    return lambda piece: coder.compress(piece.view(torch.uint8).numpy().data), coder.decompress


def openzl_codec(dtype: torch.dtype) -> Codec:
    """Its own float graph: Huffman for the exponents, the rest stored, one checksum."""
    import openzl.ext as zl

    single = dtype == torch.float32
    split = zl.nodes.Float32Deconstruct() if single else zl.nodes.BFloat16Deconstruct()
    graph = zl.Compressor()
    graph.select_starting_graph(split(graph, zl.graphs.Store(), zl.graphs.Huffman()))
    encoder, decoder = zl.CCtx(), zl.DCtx()
    encoder.ref_compressor(graph)
    encoder.set_parameter(zl.CParam.StickyParameters, 1)
    encoder.set_parameter(zl.CParam.FormatVersion, zl.MAX_FORMAT_VERSION)
    encoder.set_parameter(zl.CParam.CompressedChecksum, 2)  # 2 switches it off.
    integers = torch.uint32 if single else torch.uint16

    def encode(piece: torch.Tensor) -> Any:
        return encoder.compress([zl.Input(zl.Type.Numeric, piece.view(integers).numpy())])

    return encode, decoder.decompress


CODECS = {"ZipNN": zipnn_codec, "OpenZL": openzl_codec}


def run_codec(name: str, tensors: Sequence[torch.Tensor], piece_size: int) -> Result:
    """The peer finds each piece in the cache, as it would after a read; ours does not."""
    codecs = {dtype: CODECS[name](dtype) for dtype in {tensor.dtype for tensor in tensors}}
    result = Result()
    for piece in pieces(tensors, piece_size):
        encode, decode = codecs[piece.dtype]
        copy = piece.clone()  # ZipNN rearranges its input in place.
        start = time.perf_counter()
        coded = encode(copy)
        middle = time.perf_counter()
        decode(coded)
        result.decode += time.perf_counter() - middle
        result.encode += middle - start
        result.size += len(coded)
    return result


def best_result(name: str, tensors: Sequence[torch.Tensor]) -> Result:
    results = [run_codec(name, tensors, size) for size in PIECE_SIZES]
    return Result(
        min(r.size for r in results), min(r.encode for r in results), min(r.decode for r in results)
    )


def zipnn_delta_size(tensors: Sequence[torch.Tensor], bases: Sequence[torch.Tensor]) -> int:
    total = 0
    for tensor, base in zip(tensors, bases, strict=True):
        coder = zipnn_for(tensor.dtype, delta_compressed_type="byte")
        total += len(coder.compress(raw_bytes(tensor), delta_second_data=raw_bytes(base)))
    return total

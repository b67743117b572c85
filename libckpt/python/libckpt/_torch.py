"""PyTorch's values, spelled as torch.save spells them."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.utils.dlpack import to_dlpack

from . import _core
from ._layout import Dense, Inert, Remote

# DLPack refuses some dtypes, so elements pass as integers of their size.
_WORDS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64, 16: torch.complex128}
_CONSTANTS = (torch.dtype, torch.qscheme, torch.memory_format)
_LAYOUTS = {str(value): value for value in vars(torch).values() if type(value) is torch.layout}
_QUANTIZED = ("qint8", "quint8", "qint32", "quint4x2", "quint2x4")


@functools.cache
def name_of(constant: object) -> str:
    return str(constant).removeprefix("torch.")


def is_on_host(tensor: torch.Tensor) -> bool:
    return tensor.is_cpu


def elements_of(tensor: torch.Tensor) -> object:
    words = (tensor.detach() if tensor.requires_grad else tensor).view(_WORDS[tensor.itemsize])
    if is_on_host(words):
        return to_dlpack(words)
    # The engine's threads do not copy on the caller's stream.
    if not words.is_cpu:
        torch.accelerator.synchronize(words.device)

    def copy(at: int, sizes: list[int], strides: list[int], memory: memoryview, up: bool) -> None:
        host = torch.frombuffer(memory, dtype=words.dtype).view(sizes)
        block = words.as_strided(sizes, strides, words.storage_offset() + at)
        block.copy_(host) if up else host.copy_(block)

    axes = list(zip(words.shape, words.stride(), strict=True))
    return Remote(words.data_ptr(), words.element_size(), axes, str(words.device), copy)


def describe(value: Any) -> Dense | Inert | None:
    if isinstance(value, torch.Tensor):
        return _describe_tensor(value)
    if isinstance(value, _CONSTANTS):
        return Inert("torch", name_of(value))
    if isinstance(value, torch.layout):
        return Inert("torch.serialization", "_get_layout", (str(value),))
    if isinstance(value, torch.Size):
        return Inert("torch", "Size", (tuple(value),))
    if isinstance(value, torch.device):
        return Inert("torch", "device", (str(value),))
    return None


def _describe_tensor(tensor: torch.Tensor) -> Dense | Inert:
    attributes = _attributes_of(tensor)
    if attributes:
        tensor = tensor.as_subclass(torch.Tensor) if "class" in attributes else tensor
        tensor = tensor.detach()
    if tensor.is_nested or tensor.is_mkldnn:
        raise TypeError("cannot store a nested or MKL-DNN tensor; make it dense")
    if tensor.layout is not torch.strided:
        return _describe_sparse(tensor, attributes)
    dtype, shape = name_of(tensor.dtype), tensor.shape
    if dtype not in _core.dtypes:
        raise TypeError(f"cannot store a tensor of {tensor.dtype}")
    if tensor.is_meta:
        return Dense(dtype, shape, None, attributes or None)
    if tensor.is_quantized:
        attributes["quantization"] = _quantization_of(tensor)
        return Dense(
            dtype, shape, elements_of(tensor.int_repr().cpu().contiguous()), attributes, True
        )
    is_copy = tensor.is_conj() or tensor.is_neg() or _overlaps(tensor)
    if is_copy:
        tensor = tensor.cpu().resolve_conj().resolve_neg().contiguous()
    return Dense(dtype, shape, elements_of(tensor), attributes or None, is_copy)


def _overlaps(tensor: torch.Tensor) -> bool:
    return not tensor.is_contiguous() and 0 in tensor.squeeze().stride()


def absorb(live: torch.Tensor, state: torch.Tensor) -> torch.Tensor:
    """`live` with the values of `state` if it can hold them, or else `state` on its device."""
    if live is state:
        torch.autograd.graph.increment_version(live)
        return live
    if live.is_meta or state.is_meta:
        return state
    # Only in this mode can a tensor that was made in it be changed.
    with torch.inference_mode():
        if live.ndim == state.ndim == 0 and live.dtype == state.dtype:
            # The engine leaves these to us, since one constant may stand in several places.
            live.detach().copy_(state)
            return live
        if _fill_view(live, state):
            return live
    return on_device_of(live, state)


def on_device_of(live: torch.Tensor, state: torch.Tensor) -> torch.Tensor:
    if state.device != live.device and not live.is_meta and not state.is_meta:
        state.data = state.data.to(live.device)
    return state


def _fill_view(view: torch.Tensor, values: torch.Tensor) -> bool:
    """Fills a conjugated, negated or expanded view, if it is one and can hold these values."""
    if view.layout is not torch.strided or (view.shape, view.dtype) != (values.shape, values.dtype):
        return False
    if not (view.is_conj() or view.is_neg() or _overlaps(view)):
        return False
    once = tuple(slice(None if stride else 1) for stride in view.stride())
    fits = not _overlaps(view) or values[once].expand_as(values).equal(values)
    if fits:
        view.detach()[once] = values[once]
    return fits


def _attributes_of(tensor: torch.Tensor) -> dict[str, Any]:
    attributes: dict[str, Any] = {}
    kind = type(tensor)
    if kind is not torch.Tensor:
        if torch.nn.parameter.is_lazy(tensor):
            raise TypeError("is not initialized yet; run its lazy module once first")
        if kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
            raise TypeError(
                f"cannot store a {kind.__name__}, which wraps other tensors; "
                "for sharded ones, use libckpt.distributed"
            )
        if isinstance(tensor, torch.nn.Parameter):
            attributes["parameter"] = True
        else:
            attributes["class"] = kind
    if tensor.requires_grad:
        attributes["requires_grad"] = True
    if vars(tensor):
        attributes["state"] = vars(tensor)
    return attributes


def _quantization_of(tensor: torch.Tensor) -> dict[str, Any]:
    if tensor.qscheme() == torch.per_tensor_affine:
        scale, zero_point = tensor.q_scale(), tensor.q_zero_point()
        return {"scheme": "per_tensor_affine", "scale": scale, "zero_point": zero_point}
    return {
        "scheme": "per_channel_affine",
        "scale": tensor.q_per_channel_scales(),
        "zero_point": tensor.q_per_channel_zero_points(),
        "axis": tensor.q_per_channel_axis(),
    }


def _describe_sparse(tensor: torch.Tensor, attributes: dict[str, Any]) -> Inert:
    parts: tuple[Any, ...]
    if tensor.layout is torch.sparse_coo:
        parts = (tensor._indices(), tensor._values(), tensor.shape, tensor.is_coalesced())
    elif tensor.layout in (torch.sparse_csr, torch.sparse_bsr):
        parts = (tensor.crow_indices(), tensor.col_indices(), tensor.values(), tensor.shape)
    else:
        parts = (tensor.ccol_indices(), tensor.row_indices(), tensor.values(), tensor.shape)
    sparse = Inert("torch._utils", "_rebuild_sparse_tensor", (tensor.layout, parts))
    if "parameter" not in attributes:
        return sparse
    return Inert("torch._utils", "_rebuild_parameter", (sparse, "requires_grad" in attributes, {}))


def _dtype_and_shape(like: _core.Tree) -> tuple[torch.dtype, list[int]]:
    name, shape = like.dtype, like.shape
    if name == "float4_e2m1fn" and shape and shape[-1] % 2 == 0:
        return torch.float4_e2m1fn_x2, [*shape[:-1], shape[-1] // 2]
    dtype = vars(torch).get(name)
    if not isinstance(dtype, torch.dtype):
        raise TypeError(f"PyTorch has no {name}; leave this tensor out with `exclude`")
    return dtype, shape


def empty(like: _core.Tree, beside: torch.Tensor | None = None) -> tuple[Any, object]:
    """On the host, or else on the device of `beside`, and laid out like it if it has that shape."""
    dtype, shape = _dtype_and_shape(like)
    if name_of(dtype) in _QUANTIZED:
        dtype, shape = torch.uint8, [like.nbytes]
    if beside is not None and beside.layout is torch.strided and list(beside.shape) == shape:
        tensor = torch.empty_like(beside, dtype=dtype)
    else:
        tensor = torch.empty(shape, dtype=dtype, device="cpu" if beside is None else beside.device)
    return tensor, elements_of(tensor)


def finish(tensor: Any, like: _core.Tree, attributes: dict[str, Any], is_alias: bool) -> Any:
    """Gives the elements that were read their attributes; `class` is a class only if registered."""
    if tensor is None:
        dtype, shape = _dtype_and_shape(like)
        tensor = torch.empty(shape, dtype=dtype, device="meta")
    elif "quantization" in attributes and like.dtype in _QUANTIZED:
        tensor = _quantized(tensor, like, attributes["quantization"])
    elif is_alias:
        tensor = tensor.detach()
    kind = attributes.get("class")
    if isinstance(kind, type) and issubclass(kind, torch.Tensor):
        tensor = tensor.as_subclass(kind)
    if attributes.get("parameter"):
        tensor = torch.nn.Parameter(tensor, requires_grad=False)
    if attributes.get("requires_grad") and (tensor.is_floating_point() or tensor.is_complex()):
        tensor.requires_grad_()
    if isinstance(attributes.get("state"), dict):
        vars(tensor).update(attributes["state"])
    return tensor


def _quantized(data: torch.Tensor, like: _core.Tree, quantization: dict[str, Any]) -> torch.Tensor:
    dtype, shape = _dtype_and_shape(like)
    scale, zero = quantization["scale"], quantization["zero_point"]
    if "axis" in quantization:
        axis = quantization["axis"]
        scale, zero = torch.as_tensor(scale).cpu(), torch.as_tensor(zero).cpu()
        if not scale.shape == zero.shape == (shape[axis],):
            raise ValueError("its scales do not fit its shape")
        tensor = torch._empty_per_channel_affine_quantized(
            shape, scales=scale, zero_points=zero, axis=axis, dtype=dtype
        )
    else:
        tensor = torch._empty_affine_quantized(shape, scale=scale, zero_point=zero, dtype=dtype)
    storage = torch.empty(0, dtype=torch.uint8, device="cpu").set_(tensor.untyped_storage())
    storage.zero_()[: len(data)] = data
    return tensor.to(data.device)


def _make_sparse(layout: torch.layout, parts: tuple[Any, ...]) -> torch.Tensor:
    # Indices that are out of range would otherwise be followed.
    if layout is not torch.sparse_coo:
        return torch.sparse_compressed_tensor(*parts, layout=layout, check_invariants=True)
    is_coalesced = parts[3] if len(parts) > 3 else None
    return torch.sparse_coo_tensor(*parts[:3], check_invariants=True, is_coalesced=is_coalesced)


def constant(name: str) -> object | None:
    value = vars(torch).get(name)
    return value if isinstance(value, _CONSTANTS) else None


MAKERS: dict[tuple[str, str], Callable[..., Any]] = {
    ("torch", "Size"): torch.Size,
    ("torch", "device"): torch.device,
    ("torch.serialization", "_get_layout"): _LAYOUTS.__getitem__,
    ("torch._utils", "_rebuild_sparse_tensor"): _make_sparse,
    ("torch._utils", "_rebuild_parameter"): lambda data, grad, _: torch.nn.Parameter(data, grad),
}

"""NumPy's values. Nothing stored reaches NumPy's own unpickling, which trusts its input."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from . import _core
from ._layout import Dense, Inert

_MULTIARRAY = "numpy._core.multiarray"


def _words(array: Any) -> Any:
    """The same elements in a dtype that the buffer protocol knows."""
    return array if array.itemsize > 8 else array.view(f"u{array.itemsize}")


def _is_plain(dtype: Any) -> bool:
    return dtype.name in _core.dtypes and dtype.isnative


def describe(value: Any) -> Dense | Inert | None:
    if isinstance(value, np.dtype):
        return Inert("numpy", "dtype", (_descriptor(value),))
    is_scalar = isinstance(value, np.generic)
    if not is_scalar and type(value) not in (np.ndarray, np.memmap, np.recarray):
        return None
    array = np.asarray(value)
    if _is_plain(array.dtype):
        in_place = not is_scalar and array.flags.writeable and _has_plain_strides(array)
        elements = _words(array if in_place else np.asarray(array, order="C"))
        attributes = {"numpy": "scalar" if is_scalar else "array"}
        return Dense(array.dtype.name, array.shape, elements, attributes, not in_place)
    if array.dtype.kind == "O":
        state = (1, array.shape, array.dtype, False, array.ravel().tolist())
        return Inert(_MULTIARRAY, "_reconstruct", (np.ndarray, (0,), b"b"), state=state)
    if array.dtype.hasobject or array.dtype.kind == "T":
        raise TypeError(f"cannot store an array of {array.dtype}; convert it with tolist()")
    if is_scalar:
        return Inert(_MULTIARRAY, "scalar", (array.dtype, array.tobytes()))
    data = np.frombuffer(array.tobytes(), np.uint8)
    return Inert("numpy", "ndarray", (array.shape, _descriptor(array.dtype), data, 0, None, "C"))


def _has_plain_strides(array: Any) -> bool:
    return array.flags.c_contiguous or all(
        stride > 0 and stride % array.itemsize == 0 for stride in array.strides
    )


def _descriptor(dtype: Any) -> Any:
    return np.lib.format.dtype_to_descr(dtype)


def empty(like: _core.Tree) -> tuple[Any, object]:
    try:
        dtype = np.dtype(like.dtype)
    except TypeError:
        raise TypeError(f"NumPy has no {like.dtype}; load it with PyTorch, or cast it") from None
    array = np.empty(like.shape, dtype)
    return array, _words(array)


def finish(array: Any, attributes: dict[str, Any], is_alias: bool) -> Any:
    if array is None:
        raise TypeError("a meta tensor has no values to put into an array")
    if attributes.get("numpy") == "scalar":
        return array[()]
    return array.view() if is_alias else array


def _complete_dtype(dtype: Any, state: tuple[Any, ...]) -> Any:
    order, subarray, names, fields, size = state[1:6]
    if subarray is not None:
        return np.dtype(subarray)
    if names is not None:
        formats, offsets = ([fields[name][part] for name in names] for part in (0, 1))
        return np.dtype({"names": names, "formats": formats, "offsets": offsets, "itemsize": size})
    if dtype.kind in "mM":
        unit, count = state[8][1][:2]
        dtype = np.dtype(f"{dtype.kind}8[{count}{unit.decode()}]")
    return dtype.newbyteorder(order)


def _from_bytes(shape: Any, dtype: Any, data: Any, order: Any) -> Any:
    if dtype.itemsize == 0:
        return np.empty(shape, dtype)
    # frombuffer() refuses to make objects from bytes.
    return np.frombuffer(data, dtype).reshape(shape, order=order).copy()


def _make_dtype(descriptor: Any, *_flags: object) -> Any:
    return np.lib.format.descr_to_dtype(descriptor)


def _make_array(shape: Any, descriptor: Any, data: Any, _at: int, _steps: None, order: str) -> Any:
    return _from_bytes(shape, _make_dtype(descriptor), np.asarray(data), order)


def _make_scalar(dtype: Any, data: bytes) -> Any:
    return _from_bytes((), dtype, data, "C")[()]


def _make_pickled_array(state: tuple[Any, ...]) -> Any:
    _, shape, dtype, is_fortran, data = state
    if dtype.kind != "O":
        return _from_bytes(shape, dtype, data, "F" if is_fortran else "C")
    return np.fromiter(data, object, math.prod(shape)).reshape(shape)


def maker(name: str, state: Any) -> Callable[..., Any] | None:
    """What makes the whole value, `state` included, from its arguments."""
    if name == "dtype" and state is not None:
        return lambda *arguments: _complete_dtype(_make_dtype(*arguments), state)
    if name == "_reconstruct":
        return lambda *_: _make_pickled_array(state)
    makers: dict[str, Callable[..., Any]] = {
        "dtype": _make_dtype,
        "ndarray": _make_array,
        "scalar": _make_scalar,
        "_frombuffer": lambda data, dtype, shape, order: _from_bytes(shape, dtype, data, order),
    }
    return makers.get(name)

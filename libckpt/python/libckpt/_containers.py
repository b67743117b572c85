"""Dicts, lists and records of a running program, and updating them in place."""

import argparse
import copyreg
import itertools
from collections import deque
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

from . import _core
from ._generators import is_generator
from ._layout import is_instance
from ._values import is_registered


def is_torch(value: object) -> bool:
    return is_instance(value, "torch", "Tensor")


def is_tensor(value: object) -> bool:
    return is_torch(value) or is_instance(value, "numpy", "ndarray")


def is_stateful(value: object) -> bool:
    has_methods = hasattr(type(value), "state_dict") or "state_dict" in getattr(
        value, "__dict__", ()
    )
    return (has_methods and hasattr(value, "load_state_dict")) or is_generator(value)


def is_record(value: Any) -> bool:
    """Whether its attributes can be restored in place, as a dict's entries are."""
    kind: Any = type(value)
    if hasattr(kind, "__dataclass_params__"):
        return not kind.__dataclass_params__.frozen
    if isinstance(value, argparse.Namespace | SimpleNamespace):
        return True
    return kind.__new__ is object.__new__ and hasattr(value, "__dict__") and is_registered(kind)


def _fields(record: Any) -> dict[str, Any]:
    slots = copyreg._slotnames(type(record))  # type: ignore[attr-defined]
    in_slots = {name: getattr(record, name) for name in slots if hasattr(record, name)}
    return {**getattr(record, "__dict__", {}), **in_slots}


def _children(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        step = _core.escape_key(key if isinstance(key, str) else repr(key))
        yield f"{path}/{step}" if path else step, item


def _is_container(value: Any) -> bool:
    return isinstance(value, dict | list | tuple) and not is_stateful(value)


def leaves(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    if not _is_container(value):
        yield path, value
        return
    for at, item in _children(value, path):
        yield from leaves(item, at)


def _is_weight(value: Any) -> bool:
    """Other scalars are counters and scores, and other empty tensors are placeholders."""
    if not is_tensor(value):
        return False
    return getattr(value, "requires_grad", False) or (value.ndim > 0 and 0 not in value.shape)


def places_of_weights(value: Any, path: str) -> dict[str, bool]:
    """The path of each weight and of all that holds one, and whether it holds nothing else."""
    if not _is_container(value):
        return {path: True} if _is_weight(value) else {}
    places: dict[str, bool] = {}
    is_pure = True
    for at, item in _children(value, path):
        places.update(places_of_weights(item, at))
        is_pure = is_pure and places.get(at, False)
    return {**places, path: is_pure} if places else {}


def without_parts(value: Any) -> Any:
    """With None for each stateful object."""
    if is_stateful(value):
        return None
    if not any(is_stateful(leaf) for _, leaf in leaves(value, "")):
        return value
    if isinstance(value, dict):
        return {key: without_parts(item) for key, item in value.items()}
    return [without_parts(item) for item in value]


def _are_equal(left: Any, right: Any, begun: dict[tuple[int, int], object]) -> bool:
    """A NaN equals a NaN, and values may hold themselves."""
    if left is right or (id(left), id(right)) in begun:
        return True
    if type(left) is not type(right):
        return False
    begun[id(left), id(right)] = left, right
    if is_torch(left):
        left, right = left.to_dense(), right.to_dense()
    if is_tensor(left):
        is_like = (left.shape, left.dtype) == (right.shape, right.dtype)
        return is_like and bool(((left == right) | ((left != left) & (right != right))).all())
    if isinstance(left, dict):
        return _are_equal(list(left.items()), list(right.items()), begun)
    if isinstance(left, list | tuple | deque):
        pairs = zip(left, right, strict=True)
        return len(left) == len(right) and all(_are_equal(*pair, begun) for pair in pairs)
    if is_record(left) or hasattr(type(left), "__dataclass_params__"):
        return _are_equal(_fields(left), _fields(right), begun)
    return bool(left == right or (left != left and right != right))


def _instead_of(live: Any, state: Any) -> Any:
    if not (is_torch(live) and is_torch(state)):
        return state
    from . import _torch

    return _torch.on_device_of(live, state)


class Update:
    """One restore of the parts, which may share values."""

    def __init__(self) -> None:
        # By the id of a live value: itself, and the state that it took.
        self._done: dict[int, tuple[Any, Any]] = {}
        self._of_other_parts: dict[int, tuple[Any, Any]] = {}

    def forget(self) -> None:
        """Lets go of the values that were replaced."""
        self._done, self._of_other_parts = {}, {}

    def absorb_part(self, live: Any, state: Any) -> Any:
        self._of_other_parts.update(self._done)
        self._of_other_parts.pop(id(live), None)
        self._done = {}
        return self.absorb(live, state)

    def absorb(self, live: Any, state: Any) -> Any:
        """Updates `live` to equal `state` and returns it, or else returns `state`."""
        if is_stateful(live):
            return live
        # One value may stand in several places, until the program puts others there.
        if id(live) in self._done:
            return live if self._done[id(live)][1] is state else _instead_of(live, state)
        if id(live) in self._of_other_parts:
            # Parts are stored apart, so only equality can tell.
            is_shared = _are_equal(self._of_other_parts[id(live)][1], state, {})
            return live if is_shared else _instead_of(live, state)
        self._done[id(live)] = live, state
        result = self._update(live, state)
        if result is not live:
            del self._done[id(live)]
        return result

    def _update(self, live: Any, state: Any) -> Any:
        if is_torch(live) and is_torch(state):
            from . import _torch

            return _torch.absorb(live, state)
        if isinstance(live, dict) and isinstance(state, dict):
            entries = {key: self.absorb(live.get(key), item) for key, item in state.items()}
            live.clear()
            # A Counter's own update() would add.
            for key, item in entries.items():
                live[key] = item
        elif isinstance(live, list) and isinstance(state, list | tuple):
            live[:] = self._items(live, state)
        elif isinstance(live, tuple) and type(state) in (list, tuple):
            return type(state)(self._items(live, state))
        elif type(state) is not type(live) or state is live:
            return state
        elif isinstance(live, tuple) and hasattr(live, "_make"):
            return live._make(self._items(live, state))
        elif isinstance(live, set):
            live.clear()
            live.update(state)
        elif isinstance(live, deque):
            items = self._items(live, state)
            live.clear()
            live.extend(items)
        elif is_record(live):
            # A field that the program has gained since keeps its value.
            fields = _fields(live)
            for key, item in _fields(state).items():
                object.__setattr__(live, key, self.absorb(fields.get(key), item))
        else:
            return state
        return live

    def _items(self, live: Any, state: Any) -> list[Any]:
        return list(map(self.absorb, itertools.chain(live, itertools.repeat(None)), state))

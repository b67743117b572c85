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


def absorb(live: Any, state: Any) -> Any:
    """Updates `live` to equal `state` and returns it, or returns `state` if that cannot be done."""
    return _Update().absorb(live, state)


class _Update:
    def __init__(self) -> None:
        # By the id of a live value: itself, and the state that it took.
        self._done: dict[int, tuple[Any, Any]] = {}

    def absorb(self, live: Any, state: Any) -> Any:
        if is_stateful(live):
            return live
        if id(live) in self._done:
            # One value may stand in several places, until the program puts others there.
            return live if self._done[id(live)][1] is state else state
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
        elif isinstance(live, set | deque):
            live.clear()
            live.update(state) if isinstance(live, set) else live.extend(state)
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

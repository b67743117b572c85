"""Live objects as the parts that the engine saves and restores."""

import argparse
import contextlib
import dataclasses
import itertools
from collections import deque
from collections.abc import Iterator, Sequence
from types import SimpleNamespace
from typing import Any

from . import _core
from ._ema import EMA
from ._generators import is_generator, stateful_generator
from ._layout import is_instance
from ._values import Translator


def _is_torch(value: object) -> bool:
    return is_instance(value, "torch", "Tensor")


def _is_tensor(value: object) -> bool:
    return _is_torch(value) or is_instance(value, "numpy", "ndarray")


def _are_like_scalars(live: Any, state: Any) -> bool:
    are_tensors = _is_torch(live) and _is_torch(state)
    return are_tensors and live.ndim == state.ndim == 0 and live.dtype == state.dtype


def _is_weight(value: Any) -> bool:
    return _is_tensor(value) and (value.ndim > 0 or getattr(value, "requires_grad", False))


def _is_stateful(value: object) -> bool:
    has_methods = hasattr(type(value), "state_dict") or "state_dict" in getattr(
        value, "__dict__", ()
    )
    return (has_methods and hasattr(value, "load_state_dict")) or is_generator(value)


def _is_record(value: object) -> bool:
    """Whether its attributes can be restored in place, as a dict's entries are."""
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return hasattr(value, "__dict__") and not getattr(value, "__dataclass_params__").frozen  # noqa: B009
    return isinstance(value, argparse.Namespace | SimpleNamespace)


def _leaves(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    if _is_stateful(value) or not isinstance(value, dict | list | tuple):
        yield path, value
        return
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        step = _core.escape_key(key if isinstance(key, str) else repr(key))
        yield from _leaves(item, f"{path}/{step}" if path else step)


class Part:
    """Any object with `state_dict` and `load_state_dict`."""

    form = _core.Form.free
    optional = False
    local = False

    def __init__(self, name: str, target: Any, translator: Translator) -> None:
        self.name, self.target, self.translator = name, target, translator
        self.failure: BaseException | None = None

    def state_dict(self) -> Any:
        return self.target.state_dict()

    def load_state_dict(self, state: Any) -> None:
        self.target.load_state_dict(state)

    # The engine calls the rest.

    def export(self) -> _core.Tree:
        return self.translator.tree_of(self.state_dict(), self.name)

    def accept(self, state: _core.Tree) -> str | None:
        """Returns what went wrong, if anything."""
        try:
            self.load_state_dict(state.read(self.translator))
        except BaseException as error:
            self.failure = error
            return f"{type(error).__name__}: {error}"
        return None

    def allocate(self, like: _core.Tree, parameter: int | None) -> _core.Tree:
        return like.blank(self.translator.empty(like))

    def resizes(self, path: str) -> bool:
        return False

    def parameters(self) -> list[_core.Tree]:
        return []

    def stand_ins(self) -> list[list[_core.Tree]]:
        return []


class _Module(Part):
    form = _core.Form.weights

    def state_dict(self) -> Any:
        state = self.target.state_dict()
        for key, value in state.items():
            if _is_torch(value) and value.is_meta:
                raise ValueError(f"{key} is a meta tensor; give the model memory with to_empty()")
        return state

    def resizes(self, path: str) -> bool:
        """A buffer may, if its module has loading code of its own, as quantization observers do."""
        import torch

        for prefix, module in self.target.named_modules(remove_duplicate=False):
            buffers = (_core.escape_key(f"{prefix}.{name}".lstrip(".")) for name in module._buffers)
            if path in buffers:
                stock = (torch.nn.Module, torch.nn.BatchNorm1d, torch.nn.InstanceNorm1d)
                loaders = [kind._load_from_state_dict for kind in stock]
                has_hooks = bool(module._load_state_dict_pre_hooks)
                return has_hooks or type(module)._load_from_state_dict not in loaders
        return False


class _Average(Part):
    form = _core.Form.tensors

    def stand_ins(self) -> list[list[_core.Tree]]:
        return [list(map(self.translator.tree_of, pair)) for pair in self.target.stand_ins()]


class _Optimizer(Part):
    form = _core.Form.optimizer

    def parameters(self) -> list[_core.Tree]:
        self._parameters = [p for group in self.target.param_groups for p in group["params"]]
        return [self.translator.tree_of(p.detach(), self.name) for p in self._parameters]

    def allocate(self, like: _core.Tree, parameter: int | None) -> _core.Tree:
        from . import _torch

        if parameter is None or like.is_numpy:
            return super().allocate(like, parameter)
        return like.blank(_torch.empty(like, self._parameters[parameter].detach()))

    def load_state_dict(self, state: Any) -> None:
        """PyTorch would cast the state to its parameter's dtype, so that is put in afterwards."""
        numbers = (number for group in state["param_groups"] for number in group["params"])
        held_back = []
        for number, parameter in zip(numbers, self._parameters, strict=True):
            values = state["state"].get(number)
            for key, value in values.items() if isinstance(values, dict) else ():
                if isinstance(value, str):
                    # PyTorch takes text for a container, and garbles it.
                    held_back.append((parameter, key, value))
                elif _is_torch(value) and key != "step" and value.dtype != parameter.dtype:
                    held_back.append((parameter, key, value))
                    values[key] = parameter.detach().new_zeros(()).expand(value.shape)
        self.target.load_state_dict(state)
        for parameter, key, value in held_back:
            self.target.state[parameter][key] = value


class Container(Part):
    """A tensor, or dicts and lists that are updated in place, without their stateful objects."""

    form = _core.Form.tensors

    def state_dict(self) -> Any:
        return self._without_parts(self.target)

    def resizes(self, path: str) -> bool:
        """An empty tensor holds the place of one that grows."""
        return bool(path) and any(
            at == path and 0 in leaf.shape for at, leaf in _leaves(self.target, "")
        )

    def _without_parts(self, value: Any) -> Any:
        if _is_stateful(value):
            return None
        if not any(_is_stateful(leaf) for _, leaf in _leaves(value, "")):
            return value
        if isinstance(value, dict):
            return {key: self._without_parts(item) for key, item in value.items()}
        return [self._without_parts(item) for item in value]

    def load_state_dict(self, state: Any) -> None:
        self._scalars_filled: set[int] = set()
        if self._absorb(self.target, state) is not self.target and _is_tensor(self.target):
            # It is no plain view of memory.
            target = self.target.detach() if _is_torch(self.target) else self.target
            target[...] = state

    def _absorb(self, live: Any, state: Any) -> Any:
        if _is_stateful(live):
            return live
        if live is state and _is_torch(live):
            import torch

            torch.autograd.graph.increment_version(live)
        elif _are_like_scalars(live, state) and id(live) not in self._scalars_filled:
            # The engine leaves these to us, since one constant may stand in several places.
            self._scalars_filled.add(id(live))
            live.detach().copy_(state)
            return live
        elif _is_torch(live) and _is_torch(state):
            from . import _torch

            return live if _torch.fill_view(live, state) else state
        elif isinstance(live, dict) and isinstance(state, dict):
            entries = {key: self._absorb(live.get(key), item) for key, item in state.items()}
            if self.form == _core.Form.free:
                live.clear()
            # A Counter's own update() would add.
            for key, item in entries.items():
                live[key] = item
            return live
        elif _is_record(live) and type(state) is type(live):
            # A field that the program has gained since keeps its value.
            fields = vars(live)
            fields.update(
                {key: self._absorb(fields.get(key), item) for key, item in vars(state).items()}
            )
            return live
        elif isinstance(live, set | deque) and type(state) is type(live) and state is not live:
            live.clear()
            live.update(state) if isinstance(live, set) else live.extend(state)
            return live
        elif isinstance(live, list | tuple) and isinstance(state, list | tuple):
            items = list(map(self._absorb, itertools.chain(live, itertools.repeat(None)), state))
            if isinstance(live, tuple):
                return tuple(items)
            live[:] = items
            return live
        return state


def adapt(name: str, target: Any, translator: Translator) -> Part:
    """One of a manager's parts."""
    if _is_stateful(target):
        return _adapt_stateful(name, target, translator)
    if not isinstance(target, dict | list) and not _is_tensor(target) and not _is_record(target):
        raise TypeError(
            f"{name}: a value of type {type(target).__name__} cannot be restored in place; "
            "put it in a dict, or give it state_dict() and load_state_dict()"
        )
    leaves = list(_leaves(target, name))
    for path, leaf in leaves:
        if _is_stateful(leaf):
            raise TypeError(f"{path}: make this {type(leaf).__name__} a part of its own")
    part = Container(name, target, translator)
    # Counters and histories may gain and lose entries.
    if not any(_is_weight(leaf) for _, leaf in leaves) and not _is_tensor(target):
        part.form = _core.Form.free
    return part


def _adapt_stateful(name: str, target: Any, translator: Translator) -> Part:
    if is_generator(target):
        part = Part(name, stateful_generator(target), translator)
        part.local = True
        return part
    if is_instance(target, "torch.nn", "Module"):
        return _Module(name, target, translator)
    # Some that wrap another optimizer have a layout of their own.
    if is_instance(target, "torch.optim", "Optimizer") and "state" in target.state_dict():
        return _Optimizer(name, target, translator)
    return (_Average if isinstance(target, EMA) else Part)(name, target, translator)


def parts_within(target: Any) -> list[Part]:
    """What load_into() fills."""
    translator = Translator()
    if _is_stateful(target):
        return [_adapt_stateful("", target, translator)]
    if not isinstance(target, dict | list | tuple) and not _is_tensor(target):
        raise TypeError(f"cannot load into a value of type {type(target).__name__}")
    stateful = [(path, leaf) for path, leaf in _leaves(target, "") if _is_stateful(leaf)]
    inner = [_adapt_stateful(path, leaf, translator) for path, leaf in stateful]
    return [Container("", target, translator), *inner]


@contextlib.contextmanager
def restoring(parts: Sequence[Part]) -> Iterator[None]:
    """Passes on what the parts' own code raised, and tells of values that stayed inert."""
    translator = parts[0].translator
    translator.unknown.clear()
    for part in parts:
        part.failure = None
    try:
        yield
    except ValueError as error:
        failure = next((part.failure for part in parts if part.failure), None)
        if failure is None:
            raise
        if not isinstance(failure, Exception):
            raise failure from None
        raise error from failure
    translator.warn_of_unknown()

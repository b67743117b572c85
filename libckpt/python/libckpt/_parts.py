"""Live objects as the parts that the engine saves and restores."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any

from . import _core
from ._containers import (
    Update,
    is_record,
    is_stateful,
    is_tensor,
    is_torch,
    leaves,
    places_of_weights,
    without_parts,
)
from ._ema import EMA
from ._generators import is_generator, stateful_generator
from ._layout import is_instance
from ._values import Translator


class Part:
    """Any object with `state_dict` and `load_state_dict`."""

    form = _core.Form.free
    optional = False
    local = False

    def __init__(self, name: str, target: Any, translator: Translator) -> None:
        self.name, self.target, self.translator = name, target, translator
        self.failure: BaseException | None = None
        self.update = Update()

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
        """Its load_state_dict() is written for torch.load, which gives whatever was saved."""
        return True

    def parameters(self) -> list[_core.Tree]:
        return []

    def stand_ins(self) -> list[list[_core.Tree]]:
        return []


def _is_resizable_buffer(model: Any, path: str) -> bool:
    """It is if its module has loading code of its own, as quantization observers do."""
    import torch

    prefix, _, name = path.replace("~1", "/").replace("~0", "~").rpartition(".")
    try:
        module = model.get_submodule(prefix)
    except AttributeError:
        return False
    stock = (torch.nn.Module, torch.nn.BatchNorm1d, torch.nn.InstanceNorm1d)
    is_stock = type(module)._load_from_state_dict in [kind._load_from_state_dict for kind in stock]
    return name in module._buffers and (bool(module._load_state_dict_pre_hooks) or not is_stock)


class _Module(Part):
    form = _core.Form.weights

    def state_dict(self) -> Any:
        state = self.target.state_dict()
        for key, value in state.items():
            if is_torch(value) and value.is_meta:
                raise ValueError(f"{key} is a meta tensor; give the model memory with to_empty()")
        return state

    def resizes(self, path: str) -> bool:
        return _is_resizable_buffer(self.target, path)


class _Average(Part):
    form = _core.Form.tensors

    def resizes(self, path: str) -> bool:
        section, _, key = path.partition("/")
        return section == "weights" and _is_resizable_buffer(self.target.model, key)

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
                elif is_torch(value) and key != "step" and value.dtype != parameter.dtype:
                    held_back.append((parameter, key, value))
                    values[key] = parameter.detach().new_zeros(()).expand(value.shape)
        self.target.load_state_dict(state)
        for parameter, key, value in held_back:
            self.target.state[parameter][key] = value


class Container(Part):
    """A tensor, or dicts and lists that are updated in place, without their stateful objects."""

    form = _core.Form.tensors

    def state_dict(self) -> Any:
        return without_parts(self.target)

    def resizes(self, path: str) -> bool:
        return bool(path) and path in self._placeholders

    @functools.cached_property
    def _placeholders(self) -> set[str]:
        """An empty tensor holds the place of one that grows."""
        return {at for at, leaf in leaves(self.target, "") if is_tensor(leaf) and 0 in leaf.shape}

    def load_state_dict(self, state: Any) -> None:
        result = self.update.absorb_part(self.target, state)
        if result is self.target or isinstance(self.target, tuple):
            return
        if not is_tensor(self.target):
            raise TypeError(f"it is stored as {type(state).__name__}")
        # It is no plain view of memory.
        target = self.target.detach() if is_torch(self.target) else self.target
        target[...] = state


class _ManagedContainer(Container):
    """The weights that it starts with keep their places and shapes. All else may come and go."""

    def __init__(self, name: str, target: Any, translator: Translator) -> None:
        super().__init__(name, target, translator)
        self._fixed = {"": True} if is_tensor(target) else places_of_weights(target, "")

    def resizes(self, path: str) -> bool:
        return path not in self._fixed and not self._fixed.get(path.rpartition("/")[0])


def adapt(name: str, target: Any, translator: Translator) -> Part:
    """One of a manager's parts."""
    if is_stateful(target):
        return _adapt_stateful(name, target, translator)
    if not isinstance(target, dict | list) and not is_tensor(target) and not is_record(target):
        raise TypeError(
            f"{name}: a value of type {type(target).__name__} cannot be restored in place; "
            "put it in a dict, or give it state_dict() and load_state_dict()"
        )
    for path, leaf in leaves(target, name):
        if is_stateful(leaf):
            raise TypeError(f"{path}: make this {type(leaf).__name__} a part of its own")
    return _ManagedContainer(name, target, translator)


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
    if is_stateful(target):
        return [_adapt_stateful("", target, translator)]
    if (
        not isinstance(target, dict | list | tuple)
        and not is_tensor(target)
        and not is_record(target)
    ):
        raise TypeError(f"cannot load into a value of type {type(target).__name__}")
    stateful = [(path, leaf) for path, leaf in leaves(target, "") if is_stateful(leaf)]
    inner = [_adapt_stateful(path, leaf, translator) for path, leaf in stateful]
    return [Container("", target, translator), *inner]


@contextlib.contextmanager
def restoring(parts: Sequence[Part]) -> Iterator[None]:
    """Passes on what the parts' own code raised, and tells of values that stayed inert."""
    translator = parts[0].translator
    translator.unknown.clear()
    update = Update()
    for part in parts:
        part.failure, part.update = None, update
    try:
        yield
    except ValueError as error:
        failure = next((part.failure for part in parts if part.failure), None)
        if failure is None:
            raise
        if not isinstance(failure, Exception):
            raise failure from None
        raise error from failure
    finally:
        update.forget()
    translator.warn_of_unknown()

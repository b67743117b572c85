"""Every value that is not a built-in container or scalar, on its way to or from a tree.

A stored recipe is followed only if it names a type that is listed here or was registered. No
module is ever imported on a file's word.
"""

import argparse
import collections
import contextlib
import copyreg
import dataclasses
import enum
import functools
import importlib.util
import pathlib
import sys
import types
import warnings
from collections.abc import Callable, Iterator
from typing import Any, Literal, TypeVar

from . import _core
from ._layout import Dense, Inert, Stored, is_instance

Name = tuple[str, str]
Framework = Literal["torch", "numpy"]
T = TypeVar("T", bound=Callable[..., Any])


def _name_of(named: Any) -> Name:
    """Of a class or function, or of the one that a recipe names."""
    name = named.name if isinstance(named, Inert) else named.__qualname__
    module = named.module if isinstance(named, Inert) else named.__module__
    # Python 3.13 keeps paths in a private module.
    return "pathlib" if module == "pathlib._local" else module, name


_STANDARD = (
    argparse.Namespace,
    collections.Counter,
    collections.OrderedDict,
    collections.defaultdict,
    collections.deque,
    complex,
    frozenset,
    pathlib.PosixPath,
    pathlib.PurePosixPath,
    pathlib.PureWindowsPath,
    types.SimpleNamespace,
)
_known: dict[Name, Any] = {_name_of(kind): kind for kind in _STANDARD}
# These are revived as classes, as for a defaultdict, but never called.
_BUILT_IN = {
    _name_of(kind): kind for kind in (bool, bytes, dict, float, int, list, set, str, tuple)
}
_MAKERS: dict[Name, Callable[..., Any]] = {
    ("builtins", "bytearray"): lambda data=b"": bytearray(memoryview(data)),
    ("pathlib", "WindowsPath"): pathlib.PureWindowsPath,
}


def register(named: T) -> T:
    """Trusts a class or function, so that files may name it and loading revives it.

    Instances of a registered class are stored as pickle would reduce them. It is also a decorator.
    """
    _known[_name_of(named)] = named
    return named


def is_registered(kind: type) -> bool:
    return _known.get(_name_of(kind)) is kind


@functools.cache
def _is_installed(package: str) -> bool:
    return importlib.util.find_spec(package) is not None


def _is_available(package: str) -> bool:
    return sys.modules[package] is not None if package in sys.modules else _is_installed(package)


@functools.cache
def _adapter(package: str) -> Any:
    return importlib.import_module(f"._{package}", __package__)


def _reduce(value: Any) -> Inert:
    reduced = value.__reduce_ex__(2)
    if isinstance(reduced, str):
        raise TypeError(f"cannot store {reduced}, which reduces to a bare name")
    function, arguments, state, items, entries = (*reduced, None, None, None)[:5]
    is_new = function is copyreg.__newobj__  # type: ignore[attr-defined]
    if is_new:
        function, *arguments = arguments
    recipe = Inert(*_name_of(function), tuple(arguments), is_new, state=state)
    recipe.items = list(items or ())
    if isinstance(value, dict):
        recipe.entries = list(entries or ())
    return recipe


def _apply_state(value: Any, state: Any) -> None:
    if hasattr(value, "__setstate__"):
        value.__setstate__(state)
        return
    attributes, slots = state if isinstance(state, tuple) else (state, None)
    if attributes:
        vars(value).update(attributes)
    for name, attribute in (slots or {}).items():
        object.__setattr__(value, name, attribute)


@contextlib.contextmanager
def _reviving(recipe: Inert) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise ValueError(f"cannot revive {recipe.module}.{recipe.name}: {error}") from error


class Translator:
    """What the engine asks about the values of one tree."""

    recipe = Inert

    def __init__(self, framework: Framework | None = None, device: Any = None) -> None:
        if framework not in (None, "torch", "numpy"):
            raise ValueError(f"the framework must be 'torch' or 'numpy', not {framework!r}")
        self.framework = framework or ("torch" if _is_available("torch") else "numpy")
        self.device = device
        # The types that it has described are the program's own, so it revives them too.
        self._classes: dict[Name, Any] = dict(_BUILT_IN)
        self._instantiated: dict[Name, Any] = {}
        # The types that it has left inert.
        self.unknown: set[str] = set()

    def warn_of_unknown(self) -> None:
        if names := ", ".join(sorted(self.unknown)):
            message = f"restored {names} as libckpt.Inert; libckpt.register() them"
            warnings.warn(message, stacklevel=5)

    def tree_of(self, value: object, path: str = "") -> _core.Tree:
        return _core.Tree.of(value, self, path)

    def describe(self, value: Any) -> Dense | Inert | _core.Tree:
        for package in ("torch", "numpy"):
            if sys.modules.get(package) and (described := _adapter(package).describe(value)):
                return described  # type: ignore[no-any-return]
        if isinstance(value, Inert):
            return value
        if isinstance(value, Stored):
            return value._tree
        if isinstance(value, type) or any(value is known for known in _known.values()):
            self._classes[_name_of(value)] = value
            return Inert(*_name_of(value))
        return self._describe_instance(value)

    def _describe_instance(self, value: Any) -> Inert:
        kind = type(value)
        name = _name_of(kind)
        if kind is collections.Counter:
            return Inert(*name, (), entries=list(value.items()))
        if kind is bytearray:
            return Inert(*name, (bytes(value),))
        if isinstance(value, enum.Enum):
            self._instantiated[name] = kind
            return Inert(*name, (value.value,))
        if not dataclasses.is_dataclass(value) and name not in _known:
            remedy = (
                "save its state_dict(), or use libckpt.state_of()"
                if hasattr(value, "state_dict")
                else "convert it to plain values, or allow it with libckpt.register()"
            )
            raise TypeError(f"cannot store a value of type {'.'.join(name)}; {remedy}")
        self._instantiated[name] = kind
        return _reduce(value)

    def begin(self, recipe: Inert, is_map: bool) -> Any:
        """The value without its state and contents, or `recipe` itself if it cannot be begun."""
        name = _name_of(recipe)
        if recipe.arguments is None and not is_map:
            found = self._look_up(name)
            return recipe if found is None else found
        known = _known.get(name) or self._own_type(name)
        if known is collections.defaultdict and not all(map(callable, recipe.arguments or ())):
            return collections.defaultdict()
        if known is None:
            return collections.OrderedDict() if is_map else recipe
        with _reviving(recipe):
            function = functools.partial(known.__new__, known) if recipe.new else known
            return function(*recipe.arguments or (), **recipe.keywords or {})

    def _own_type(self, name: Name) -> Any:
        if name in self._instantiated:
            return self._instantiated[name]
        # A script's classes change their module when it is imported or spawned instead of run.
        for (module, own_name), kind in self._instantiated.items():
            if own_name == name[1] and {module, name[0]} & {"__main__", "__mp_main__"}:
                return kind
        return None

    def complete(self, value: Any, recipe: Inert) -> Any:
        if recipe.arguments is None and recipe.entries is None and value is not recipe:
            return value
        with _reviving(recipe):
            if value is recipe:
                return self._make_whole(recipe)
            for item in recipe.items:
                value.append(item)
            for key, item in recipe.entries or ():
                value[key] = item
            if self._takes_state(value, recipe):
                _apply_state(value, recipe.state)
        return value

    @staticmethod
    def _takes_state(value: Any, recipe: Inert) -> bool:
        is_substitute = type(value) is collections.OrderedDict and recipe.name != "OrderedDict"
        return recipe.state is not None and not is_substitute and not isinstance(value, enum.Enum)

    def _look_up(self, name: Name) -> Any:
        found = _known.get(name, self._classes.get(name))
        if found is None and name[0] == "torch" and _is_available("torch"):
            return _adapter("torch").constant(name[1])
        return found

    def _make_whole(self, recipe: Inert) -> Any:
        maker = None if recipe.arguments is None else self.maker_of(recipe)
        if maker is not None:
            return maker(*recipe.arguments or ())
        if (recipe.module, recipe.name) != ("numpy", "ndarray"):
            self.unknown.add(f"{recipe.module}.{recipe.name}")
        return recipe

    def maker_of(self, recipe: Inert) -> Any:
        name = _name_of(recipe)
        package = recipe.module.partition(".")[0]
        if package == "numpy" and _is_available(package):
            return _adapter(package).maker(recipe.name, recipe.state)
        if package == self.framework == "torch":
            return _adapter(package).MAKERS.get(name)
        return _MAKERS.get(name)

    def empty(self, like: _core.Tree) -> Any:
        return _adapter("numpy" if like.is_numpy else self.framework).empty(like)

    def place(self, value: Any) -> Any:
        moves = self.device is not None and is_instance(value, "torch", "Tensor")
        return value.to(self.device) if moves else value

    def finish(self, value: Any, like: _core.Tree, attributes: Any, is_alias: bool) -> Any:
        if like.is_numpy or self.framework == "numpy":
            return _adapter("numpy").finish(value, attributes or {}, is_alias)
        return _adapter("torch").finish(value, like, attributes or {}, is_alias)

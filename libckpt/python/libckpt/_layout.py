"""How tensors and other values are described to the engine."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from . import _core


class Dense(NamedTuple):
    """A tensor or an array."""

    dtype: str
    shape: Sequence[int]
    # A DLPack capsule, a buffer or a Remote; None for a meta tensor.
    elements: object
    attributes: dict[str, Any] | None = None
    # Writing to the elements would not change the value.
    is_copy: bool = False


class Remote(NamedTuple):
    """Elements on a device."""

    address: int
    element_size: int
    # The size and stride of each.
    axes: list[tuple[int, int]]
    device: str
    # Takes a block's offset, sizes and strides, host memory, and whether that is the source.
    copy: Callable[[int, list[int], list[int], memoryview, bool], None]


class Stored:
    """A tensor of an open checkpoint."""

    def __init__(self, tree: _core.Tree) -> None:
        self._tree = tree


@dataclass(eq=False, repr=False)
class Inert:
    """A stored object whose type is not registered: the recipe for it, which was not followed.

    It stands for `module.name` itself if `arguments` is None, and otherwise for what calling that
    (or its `__new__`) and then applying `state`, `items` and `entries` would give. Saving it
    writes the same recipe again.
    """

    module: str
    name: str
    arguments: tuple[Any, ...] | None = None
    new: bool = False
    keywords: dict[str, Any] | None = None
    # Takes the place of `module.name` where that was a computed value.
    callable: Any = None
    state: Any = None
    items: list[Any] = field(default_factory=list)
    entries: list[tuple[Any, Any]] | None = None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Inert) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash((self.module, self.name))

    def __repr__(self) -> str:
        parts = {"arguments": self.arguments, "state": self.state, "items": self.items}
        shown = "".join(f" {name}={part!r}" for name, part in parts.items() if part)
        return f"<Inert {self.module}.{self.name}{shown}>"


def loaded_class(module: str, name: str) -> Any:
    """A class of an optional package, which this never imports; or else (), which nothing is."""
    return getattr(sys.modules.get(module), name, ())


def is_instance(value: object, module: str, name: str) -> bool:
    return isinstance(value, loaded_class(module, name))

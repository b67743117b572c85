"""Looking into a checkpoint without reading it."""

import functools
import math
import operator
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from . import _core
from ._files import Location, StorageOptions, open_checkpoint
from ._layout import Inert, Stored
from ._values import Framework, Translator

Patterns = str | Iterable[str] | None


def _listed(patterns: Patterns) -> list[str]:
    return [patterns] if isinstance(patterns, str) and patterns else list(patterns or ())


def _translator(
    checkpoint: _core.Checkpoint, framework: Framework | None, device: Any
) -> Translator:
    if framework is None and device is None and checkpoint.format in ("npy", "npz"):
        framework = "numpy"
    if device is not None and framework == "numpy":
        raise ValueError("NumPy's arrays cannot go to a `device`")
    return Translator("torch" if device is not None else framework, device)


def read_selection(
    checkpoint: _core.Checkpoint,
    select: Patterns,
    exclude: Patterns,
    device: Any,
    framework: Framework | None,
    threads: int,
) -> Any:
    tree = checkpoint.root.select(_listed(select), _listed(exclude))
    return tree.read(_translator(checkpoint, framework, device), threads)


class LazyTensor(Stored):
    """A stored tensor. Indexing it with integers, slices and `...` reads only that part."""

    def __init__(self, tree: _core.Tree, translator: Translator) -> None:
        super().__init__(tree)
        self._translator = translator

    @property
    def dtype(self) -> str:
        """PyTorch's name for it, such as "float32"."""
        return self._tree.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._tree.shape)

    @property
    def nbytes(self) -> int:
        return self._tree.nbytes

    def read(self) -> Any:
        return self._tree.read(self._translator)

    def view(self, index: Any) -> "LazyTensor":
        """The part that indexing would read, still unread."""
        offset, shape, strides = _select_view(self.shape, index)
        return LazyTensor(self._tree.view(offset, shape, strides), self._translator)

    def __getitem__(self, index: Any) -> Any:
        if index is Ellipsis:
            return self.read()
        part = self.view(index).read()
        self._tree.check()
        return part

    def __repr__(self) -> str:
        return f"<LazyTensor {self.dtype} {list(self.shape)}>"


def _select_view(whole: tuple[int, ...], index: Any) -> tuple[int, list[int], list[int]]:
    steps = list(index) if isinstance(index, tuple) else [index]
    ellipses = [at for at, step in enumerate(steps) if step is Ellipsis]
    implied = len(whole) - (len(steps) - len(ellipses))
    if implied < 0 or len(ellipses) > 1:
        raise IndexError(f"too many indices for a tensor of shape {list(whole)}")
    at = ellipses[0] if ellipses else len(steps)
    steps[at : at + 1] = [slice(None)] * implied

    offset, shape, strides = 0, [], []
    for axis, (step, size) in enumerate(zip(steps, whole, strict=True)):
        stride = math.prod(whole[axis + 1 :])
        if isinstance(step, slice):
            taken = range(size)[step]
            if taken.step < 0:
                raise ValueError("a slice's step must be positive")
            offset += taken.start * stride
            shape.append(len(taken))
            strides.append(min(taken.step, size) * stride)
        elif -size <= operator.index(step) < size:
            offset += operator.index(step) % size * stride
        else:
            raise IndexError(f"index {step} is out of range for dimension {axis} of size {size}")
    return offset if all(shape) else 0, shape, strides


class _Outliner(Translator):
    def __init__(self, reader: Translator) -> None:
        super().__init__(reader.framework)
        self._reader = reader

    def lazy(self, tree: _core.Tree) -> LazyTensor:
        return LazyTensor(tree, self._reader)

    def maker_of(self, recipe: Inert) -> Any:
        """Sparse tensors and arrays of text cannot be made without reading."""
        needs_data = recipe.module == "torch._utils" or recipe.name == "ndarray"
        return None if needs_data else super().maker_of(recipe)


class Checkpoint(Mapping[Any, Any]):
    """An open checkpoint: the stored containers, with a LazyTensor for each tensor.

    Index it with a key of its root or with a path, such as "model/fc.weight".
    """

    def __init__(self, opened: _core.Checkpoint, framework: Framework | None, device: Any) -> None:
        self._opened: _core.Checkpoint | None = opened
        self._outliner = _Outliner(_translator(opened, framework, device))
        self._framework, self._device = framework, device
        self.format = opened.format
        # The name of the file that it stores differences from.
        self.base = opened.base or None
        self.metadata: dict[str, Any] = opened.metadata.read(Translator())

    @property
    def _checkpoint(self) -> _core.Checkpoint:
        if self._opened is None:
            raise ValueError("the checkpoint is closed")
        return self._opened

    @functools.cached_property
    def tree(self) -> Any:
        return self._checkpoint.root.outline(self._outliner)

    @functools.cached_property
    def tensors(self) -> dict[str, LazyTensor]:
        """Every tensor, by its path."""
        found = self._checkpoint.root.tensors()
        return {path: self._outliner.lazy(tree) for path, tree in found.items()}

    def load(self, select: Patterns = (), *, exclude: Patterns = (), threads: int = 0) -> Any:
        """Reads as libckpt.load() does."""
        checkpoint = self._checkpoint
        return read_selection(checkpoint, select, exclude, self._device, self._framework, threads)

    def __getitem__(self, key: Any) -> Any:
        if isinstance(self.tree, dict) and key in self.tree:
            return self.tree[key]
        path = str(key)
        if path in self.tensors:
            return self.tensors[path]
        found = self._checkpoint.root.find(path)
        if found is None:
            raise KeyError(key)
        return found.outline(self._outliner)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._keys())

    def __len__(self) -> int:
        return len(self._keys())

    def _keys(self) -> Any:
        if isinstance(self.tree, list | tuple):
            return range(len(self.tree))
        return self.tree if isinstance(self.tree, dict) else ()

    def close(self) -> None:
        """The file stays open for as long as one of its LazyTensors lives."""
        self._opened = None
        vars(self).pop("tree", None)
        vars(self).pop("tensors", None)

    def __enter__(self) -> "Checkpoint":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def open(
    source: Location,
    *,
    device: Any = None,
    framework: Framework | None = None,
    storage_options: StorageOptions = None,
) -> Checkpoint:
    """Opens a checkpoint of any format, reading only its structure."""
    return Checkpoint(open_checkpoint(source, storage_options, whole=False), framework, device)

"""Writing a ckz piece by piece."""

import contextlib
from collections.abc import Mapping, Sequence
from types import TracebackType
from typing import Any

from . import _core
from ._files import Location, PathLike, StorageOptions, destination
from ._values import Translator

Keys = str | int | tuple[Any, ...]


def _keys_of(path: Keys) -> _core.Tree:
    if isinstance(path, str):
        path = tuple(key.replace("~1", "/").replace("~0", "~") for key in path.split("/"))
    return Translator().tree_of(path if isinstance(path, tuple) else (path,))


class Writer:
    """Builds a ckz whose root is a dict, when the whole state is never at hand.

    Nothing is published until commit(), which leaving a `with` block without an error does.
    """

    def __init__(
        self,
        target: Location,
        *,
        metadata: Mapping[str, Any] | None = None,
        base: PathLike | None = None,
        replace: bool = True,
        threads: int = 0,
        storage_options: StorageOptions = None,
    ) -> None:
        described = Translator().tree_of(dict(metadata or {}), "metadata")
        options = _core.SaveOptions(None, replace, base, threads)
        with contextlib.ExitStack() as stack:
            output = stack.enter_context(destination(target, storage_options, replace))
            self._writer = _core.Writer(output, described, options)
            self._publication: contextlib.ExitStack | None = stack.pop_all()
        self._dtype: str | None = None

    def add(self, path: Keys, value: object) -> None:
        """Stores `value`, which may be changed or freed afterwards.

        `path` is like "model/fc.weight", or a tuple of keys. Each place is filled only once.
        """
        name = "/".join(map(str, path)) if isinstance(path, tuple) else str(path)
        self._writer.add(_keys_of(path), Translator().tree_of(value, name).tied())

    def begin_tensor(self, path: Keys, dtype: Any, shape: Sequence[int]) -> None:
        """Starts a tensor whose elements then come from append(), in row-major order."""
        name = getattr(dtype, "__name__", None) or str(dtype).removeprefix("torch.")
        self._writer.begin_tensor(_keys_of(path), name, list(shape))
        self._dtype = name

    def append(self, piece: Any) -> None:
        """Takes a tensor or an array of the dtype that was announced, or raw bytes."""
        if isinstance(piece, bytes | bytearray | memoryview):
            self._writer.append(Translator().tree_of(bytes(piece)))
            return
        tree = Translator().tree_of(piece)
        if tree.dtype != self._dtype:
            raise TypeError(
                f"cannot append {tree.dtype} elements; begin_tensor() got {self._dtype}"
            )
        self._writer.append(tree)

    def commit(self) -> None:
        """Makes the file durable and visible."""
        publication, self._publication = self._publication, None
        with publication or contextlib.nullcontext(), contextlib.closing(self._writer):
            self._writer.commit()

    def abandon(self) -> None:
        """Leaves the target as it was."""
        publication, self._publication = self._publication, None
        # The destination learns of a failure from an exception.
        with contextlib.suppress(_Abandoned), publication or contextlib.nullcontext():
            self._writer.close()
            raise _Abandoned

    def __enter__(self) -> "Writer":
        return self

    def __exit__(
        self, kind: type[BaseException] | None, _: BaseException | None, __: TracebackType | None
    ) -> None:
        if kind is not None:
            self.abandon()
        elif self._publication is not None:
            self.commit()


class _Abandoned(Exception):
    pass

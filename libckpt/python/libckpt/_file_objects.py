"""Python's file objects, in the forms that the engine reads and writes."""

import abc
import collections
import errno
import io
import os
import threading
from typing import Any

from ._layout import is_instance


class _File:
    # An archive's file system closes its files when it is dropped.
    system: object = None

    def __init__(self, file: Any, name: str | None = None) -> None:
        if isinstance(file, io.TextIOBase):
            raise TypeError("the file must be opened in binary mode")
        if not hasattr(file, "read") and not hasattr(file, "write"):
            raise TypeError(f"expected a path, a URL or a binary file, not {type(file).__name__}")
        self._file = file
        # fsspec's files have a `full_name` instead.
        named = name or getattr(file, "name", None) or getattr(file, "full_name", None)
        self.name = ascii(named)[1:-1] if isinstance(named, str) else "<file object>"


class Pipe(_File):
    def read(self, size: int) -> bytes:
        return bytes(self._file.read(size))


class _Seekable(_File):
    """From its present position to its end."""

    def __init__(self, file: Any, name: str | None = None) -> None:
        super().__init__(file, name)
        self.start: int = file.tell()
        file.seek(0, os.SEEK_END)
        self.size: int = file.tell() - self.start
        if self.start > 0 and self.size <= 0:
            raise ValueError(f"{self.name}: the file object is at its end; seek(0) it first")


class Memory(_Seekable):
    """The engine reads it without the GIL."""

    def __init__(self, file: io.BytesIO, name: str | None = None) -> None:
        super().__init__(file, name)
        self.contents = file.getvalue()  # Shared with the file until that is written to.


class Ranges(_Seekable, abc.ABC):
    def read_into(self, offset: int, out: memoryview) -> int:
        """Perhaps fewer bytes. Several threads may call it."""
        # The memory is the engine's, so a traceback must not keep a view of it.
        with out:
            return self._fill(offset, out)

    @abc.abstractmethod
    def _fill(self, offset: int, out: memoryview) -> int: ...


class _Descriptor(Ranges):
    def _fill(self, offset: int, out: memoryview) -> int:
        return os.preadv(self._file.fileno(), [out], self.start + offset)


class _Windows(Ranges):
    """Reads ahead to save requests, but never fetches much more than has been asked for."""

    _SPARE_SHARE = 4
    _LEAST_SPARE = 16 << 10
    _LARGEST_WINDOW = 16 << 20
    # Each thread reads at a place of its own, so many windows are in use at once.
    _MOST_WINDOWS = 128
    _MOST_HELD = 64 << 20

    def __init__(self, file: Any, name: str | None = None) -> None:
        super().__init__(file, name)
        self._lock = threading.Lock()
        self._windows: collections.deque[tuple[int, bytes]] = collections.deque(
            maxlen=self._MOST_WINDOWS
        )
        self._given = self._fetched = 0

    def _fill(self, offset: int, out: memoryview) -> int:
        with self._lock:
            start, data = self._window_at(offset, len(out))
            piece = memoryview(data)[offset - start :][: len(out)]
            out[: len(piece)] = piece
            self._given += len(piece)
            return len(piece)

    def _window_at(self, offset: int, size: int) -> tuple[int, bytes]:
        for start, data in self._windows:
            if start <= offset < start + len(data):
                return start, data
        allowed = self._given + self._given // self._SPARE_SHARE - self._fetched
        wanted = min(size + max(allowed + self._LEAST_SPARE, 0), self._LARGEST_WINDOW)
        end = min([offset + wanted, self.size] + [at for at, _ in self._windows if at > offset])
        while sum(len(data) for _, data in self._windows) + end - offset > self._MOST_HELD:
            self._windows.popleft()
        self._file.seek(self.start + offset)
        data = bytes(self._file.read(end - offset))
        self._fetched += len(data)
        self._windows.append((offset, data))
        return offset, data


class Sink(_File):
    def write(self, data: bytes) -> None:
        # A raw file may take only a part, and many a home-made one returns nothing.
        while (taken := self._file.write(data)) is not None and taken < len(data):
            data = data[taken:]
        if taken is None and isinstance(self._file, io.RawIOBase):
            raise BlockingIOError(errno.EAGAIN, "the file must be in blocking mode")

    def flush(self) -> None:
        if hasattr(self._file, "flush"):
            self._file.flush()


class GrowingParts(Sink):
    """s3fs holds several copies of a part, so they start small; S3 takes 10,000, so they grow."""

    _LEAST_PART = 16 << 20
    _SHARE_OF_WRITTEN = 2000

    def write(self, data: bytes) -> None:
        self._file.blocksize = max(self._LEAST_PART, self._file.tell() // self._SHARE_OF_WRITTEN)
        super().write(data)


Reader = Memory | Ranges | Pipe


_DECOMPRESSORS = (
    ("gzip", "GzipFile"),
    ("bz2", "BZ2File"),
    ("lzma", "LZMAFile"),
    ("compression.zstd", "ZstdFile"),
)


def _seeks_cheaply(file: Any) -> bool:
    """To go back, a decompressor starts again from the beginning."""
    if any(is_instance(file, *kind) for kind in _DECOMPRESSORS):
        return False
    if is_instance(file, "zipfile", "ZipExtFile") and file._compress_type:
        return False
    if is_instance(file, "tarfile", "ExFileObject"):
        return _seeks_cheaply(file.raw.fileobj)
    if type(file) is io.BufferedReader:
        return _seeks_cheaply(file.raw)
    return hasattr(file, "seekable") and bool(file.seekable())


def reader_of(file: Any, name: str | None = None) -> Reader:
    if not _seeks_cheaply(file):
        return Pipe(file, name)
    # Not their subclasses, which may read otherwise.
    if type(file) is io.BytesIO:
        return Memory(file, name)
    raw = file.raw if type(file) in (io.BufferedReader, io.BufferedRandom) else file
    return (_Descriptor if type(raw) is io.FileIO else _Windows)(file, name)

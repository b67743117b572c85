"""Paths, file objects and fsspec URLs, in the forms that the engine takes."""

import collections
import contextlib
import errno
import io
import os
import re
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any

from . import _core

PathLike = str | os.PathLike[str]
Location = PathLike | IO[bytes] | io.IOBase
StorageOptions = Mapping[str, Any] | None

_URL = re.compile(r"([a-z][a-z0-9+.-]+::)*[a-z][a-z0-9+.-]+://", re.IGNORECASE)


def local_path(location: Location) -> Path | None:
    """None for a file object, or for the URL of something that lies elsewhere."""
    if hasattr(location, "seek") or not isinstance(location, str | bytes | os.PathLike):
        return None
    text = os.fsdecode(location).removeprefix("file://")
    if "\0" in text:
        raise ValueError("a path cannot hold a null byte")
    return None if _URL.match(text) else Path(text)


def require_local(location: PathLike, what: str) -> Path:
    path = local_path(location)
    if path is None:
        raise ValueError(f"{what} must be on a mounted file system, not at {location}")
    return path


def resolve(path: Path) -> Path:
    """Understands DIR@latest, DIR@best and DIR@STEP."""
    try:
        return _core.resolve(path)
    except KeyError as error:
        raise FileNotFoundError(errno.ENOENT, *error.args) from None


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


class Ranges(_File):
    """Reads ahead to save requests, but never fetches much more than has been asked for."""

    _SPARE_SHARE = 4
    _LEAST_SPARE = 16 << 10
    _LARGEST_WINDOW = 16 << 20
    # Each thread reads at a place of its own, so many windows are in use at once.
    _MOST_WINDOWS = 128
    _MOST_HELD = 64 << 20

    def __init__(self, file: Any, name: str | None = None) -> None:
        super().__init__(file, name)
        self._start = file.tell()
        file.seek(0, os.SEEK_END)
        self.size: int = file.tell() - self._start
        if self._start > 0 and self.size <= 0:
            raise ValueError(f"{self.name}: the file object is at its end; seek(0) it first")
        self._lock = threading.Lock()
        self._windows: collections.deque[tuple[int, bytes]] = collections.deque(
            maxlen=self._MOST_WINDOWS
        )
        self._given = self._fetched = 0

    def read(self, offset: int, size: int) -> bytes:
        """Perhaps fewer bytes. Several threads may call it."""
        with self._lock:
            start, data = self._window_at(offset, size)
            piece = data[offset - start : offset - start + size]
            self._given += len(piece)
            return piece

    def _window_at(self, offset: int, size: int) -> tuple[int, bytes]:
        for start, data in self._windows:
            if start <= offset < start + len(data):
                return start, data
        allowed = self._given + self._given // self._SPARE_SHARE - self._fetched
        wanted = min(size + max(allowed + self._LEAST_SPARE, 0), self._LARGEST_WINDOW)
        end = min([offset + wanted, self.size] + [at for at, _ in self._windows if at > offset])
        while sum(len(data) for _, data in self._windows) + end - offset > self._MOST_HELD:
            self._windows.popleft()
        self._file.seek(self._start + offset)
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


class _GrowingParts(Sink):
    """s3fs holds several copies of a part, so they start small; S3 takes 10,000, so they grow."""

    _LEAST_PART = 16 << 20
    _SHARE_OF_WRITTEN = 2000

    def write(self, data: bytes) -> None:
        self._file.blocksize = max(self._LEAST_PART, self._file.tell() // self._SHARE_OF_WRITTEN)
        super().write(data)


def open_checkpoint(source: Location, options: StorageOptions, *, whole: bool) -> _core.Checkpoint:
    if (path := local_path(source)) is not None:
        return _core.Checkpoint.open(resolve(path), whole)
    reader = _download(source, options) if isinstance(source, str) else _reader_of(source)
    return _core.Checkpoint.open(reader, whole)


def _reader_of(file: Any, name: str | None = None) -> Ranges | Pipe:
    seekable = hasattr(file, "seekable") and file.seekable()
    return (Ranges if seekable else Pipe)(file, name)


def _download(url: str, options: StorageOptions) -> Ranges | Pipe:
    import fsspec

    system, key = fsspec.url_to_fs(url, **options or {})
    # An earlier listing would hide a new checkpoint, or give the size of an old one.
    system.invalidate_cache()
    file = system.open(key, "rb", cache_type="none")
    # What an HTTP server streams claims to be seekable, but has no size.
    size = getattr(file, "size", -1)
    if size == 0 and system.isdir(key):
        raise IsADirectoryError(errno.EISDIR, "a directory must be on a mounted file system", url)
    reader = Pipe(file, url) if size is None else _reader_of(file, url)
    reader.system = system
    return reader


@contextlib.contextmanager
def destination(target: Location, options: StorageOptions, replace: bool) -> Iterator[Path | Sink]:
    """An upload is published only if the block ends without an error."""
    if (path := local_path(target)) is not None:
        yield path
    elif isinstance(target, str):
        with _upload(target, options, replace) as sink:
            yield sink
    else:
        yield Sink(target)


@contextlib.contextmanager
def _upload(url: str, options: StorageOptions, replace: bool) -> Iterator[Sink]:
    import fsspec

    shared, _ = fsspec.url_to_fs(url, **options or {})
    # A transaction covers the whole file-system object, so this one is not shared.
    system, key = fsspec.url_to_fs(url, **{**(options or {}), "skip_instance_cache": True})
    if not replace and system.exists(key):
        raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), url)
    sets_parts = {"default_block_size", "fixed_upload_size"} & set(system.storage_options)
    kind = _GrowingParts if "s3" in system.protocol and not sets_parts else Sink
    with system.transaction:
        file = system.open(key, "wb")
        try:
            yield kind(file, url)
        except BaseException:
            # Closing it, as its finalizer would, completes the upload on some file systems.
            if isinstance(file, fsspec.spec.AbstractBufferedFile):
                file.closed = True
            raise
        file.close()
    shared.invalidate_cache()

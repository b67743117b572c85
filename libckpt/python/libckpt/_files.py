"""Where a checkpoint is: at a path, in a file object or behind an fsspec URL."""

import contextlib
import errno
import io
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any

from . import _core
from ._file_objects import GrowingParts, Pipe, Reader, Sink, reader_of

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


def open_checkpoint(source: Location, options: StorageOptions, *, whole: bool) -> _core.Checkpoint:
    if (path := local_path(source)) is not None:
        return _core.Checkpoint.open(resolve(path), whole)
    reader = _download(source, options) if isinstance(source, str) else reader_of(source)
    return _core.Checkpoint.open(reader, whole)


def _download(url: str, options: StorageOptions) -> Reader:
    import fsspec

    system, key = fsspec.url_to_fs(url, **options or {})
    # An earlier listing would hide a new checkpoint, or give the size of an old one.
    system.invalidate_cache()
    file = system.open(key, "rb", cache_type="none")
    # What an HTTP server streams claims to be seekable, but has no size.
    size = getattr(file, "size", -1)
    if size == 0 and system.isdir(key):
        raise IsADirectoryError(errno.EISDIR, "a directory must be on a mounted file system", url)
    reader = Pipe(file, url) if size is None else reader_of(file, url)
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
    kind = GrowingParts if "s3" in system.protocol and not sets_parts else Sink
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

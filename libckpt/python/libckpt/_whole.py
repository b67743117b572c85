"""Saving and loading a checkpoint in one call."""

import warnings
from collections.abc import Mapping
from typing import Any

from . import _core
from ._checkpoint import Patterns, read_selection
from ._files import Location, PathLike, StorageOptions, destination, local_path, open_checkpoint
from ._parts import adapt, parts_within, restoring
from ._results import RestoreReport
from ._values import Framework, Translator


def save(
    state: object,
    target: Location,
    *,
    format: str | None = None,
    metadata: Mapping[str, Any] | None = None,
    base: PathLike | None = None,
    replace: bool = True,
    threads: int = 0,
    storage_options: StorageOptions = None,
) -> None:
    """Saves nested containers of tensors, arrays and scalars to a path, URL or binary file.

    A path is durable on return, and after a failure it holds what it held before. Without
    `format`, the extension decides, and an unknown one means ckz. With `base`, a ckz in the same
    directory, only the differences from that are stored.
    """
    if base is not None and local_path(target) is None:
        raise ValueError("`base` needs a path to save to, in the base's own directory")
    translator = Translator()
    described = translator.tree_of(dict(metadata or {}), "metadata")
    checkpoint = _core.Checkpoint(translator.tree_of(state).tied(), described)
    options = _core.SaveOptions(format, replace, base, threads)
    with destination(target, storage_options, replace) as output:
        checkpoint.save(output, options)


def load(
    source: Location,
    *,
    select: Patterns = (),
    exclude: Patterns = (),
    device: Any = None,
    framework: Framework | None = None,
    threads: int = 0,
    storage_options: StorageOptions = None,
) -> Any:
    """Reads a checkpoint of any format from a path, URL or binary file. Nothing is unpickled.

    `select` and `exclude` are paths or globs; if they name one subtree, that is the result.
    Tensors go to `device`, by default the CPU. They are NumPy arrays with `framework="numpy"`,
    which is the default for .npy and .npz files and where PyTorch is not installed.
    """
    checkpoint = open_checkpoint(source, storage_options, whole=not select and not exclude)
    return read_selection(checkpoint, select, exclude, device, framework, threads)


def load_into(
    target: object,
    source: Location,
    *,
    select: str = "",
    strict: bool = True,
    cast: bool = False,
    rename: Mapping[str, str] | None = None,
    verify_first: bool = False,
    threads: int = 0,
    storage_options: StorageOptions = None,
) -> RestoreReport:
    """Fills a module, an optimizer, any object with a state dict, or a container of such, in place.

    Names, shapes and dtypes are checked before anything changes. `select` is the path of the
    stored subtree to take. Unless `strict` is off, each live tensor needs a stored one and each
    stored one a destination. `cast` allows a loss of precision, `rename` maps stored prefixes to
    live ones, and with `verify_first` a damaged file changes nothing.
    """
    parts = parts_within(target)
    options = _core.RestoreOptions(strict, cast, select, dict(rename or {}), verify_first, threads)
    checkpoint = open_checkpoint(source, storage_options, whole=False)
    with restoring(parts):
        report = RestoreReport(**_core.load_into(parts, checkpoint, options))
    for note in report.notes:
        warnings.warn(note, stacklevel=2)
    return report


def state_of(parts: Mapping[str, object]) -> dict[str, Any]:
    """The state dict of each part, for save(), with its parameters' names in each optimizer's."""
    translator = Translator()
    adapted = [adapt(name, part, translator) for name, part in parts.items()]
    state: dict[str, Any] = _core.state_of(adapted).read(translator)
    return state

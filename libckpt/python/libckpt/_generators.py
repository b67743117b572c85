"""Random number generators. Their states are bytes, so that nothing takes them for weights."""

import array
import functools
import itertools
import random
import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ._layout import is_instance, loaded_class


@dataclass
class _Accessors:
    state_dict: Callable[[], Any]
    load_state_dict: Callable[[Any], object]


def _python(generator: Any) -> _Accessors:
    def get() -> Any:
        version, words, gaussian = generator.getstate()
        return version, array.array("I", words).tobytes(), gaussian

    return _Accessors(
        get,
        lambda state: generator.setstate((state[0], tuple(array.array("I", state[1])), state[2])),
    )


def _numpy(get: Callable[[], Any], put: Callable[[Any], object]) -> _Accessors:
    import numpy as np

    def pack(state: Any) -> Any:
        if isinstance(state, dict):
            return {key: pack(value) for key, value in state.items()}
        return (state.dtype.str, state.tobytes()) if isinstance(state, np.ndarray) else state

    def unpack(state: Any) -> Any:
        if isinstance(state, dict):
            return {key: unpack(value) for key, value in state.items()}
        return np.frombuffer(state[1], state[0]) if isinstance(state, tuple) else state

    return _Accessors(lambda: pack(get()), lambda state: put(unpack(state)))


def _legacy_numpy(generator: Any) -> _Accessors:
    return _numpy(lambda: generator.get_state(legacy=False), generator.set_state)


def _torch(get: Callable[[], Any], put: Callable[[Any], object]) -> _Accessors:
    import torch

    def pack() -> bytes:
        state = get()
        packed = bytearray(len(state))
        torch.frombuffer(packed, dtype=torch.uint8).copy_(state)
        return bytes(packed)

    def unpack(state: Any) -> object:
        # The LibTorch adapter stores tensors.
        is_packed = isinstance(state, bytes)
        return put(torch.frombuffer(bytearray(state), dtype=torch.uint8) if is_packed else state)

    return _Accessors(pack, unpack)


@functools.lru_cache
def _is_generator_type(kind: type) -> bool:
    known = [("torch", "Generator"), ("numpy.random", "Generator"), ("numpy.random", "RandomState")]
    return issubclass(kind, (random.Random, *itertools.starmap(loaded_class, known)))


def is_generator(value: object) -> bool:
    kind: type = type(value)
    return _is_generator_type(kind)


def stateful_generator(generator: Any) -> _Accessors:
    if isinstance(generator, random.Random):
        return _python(generator)
    if is_instance(generator, "torch", "Generator"):
        return _torch(generator.get_state, generator.set_state)
    if is_instance(generator, "numpy.random", "RandomState"):
        return _legacy_numpy(generator)
    bits = generator.bit_generator
    return _numpy(lambda: bits.state, lambda state: setattr(bits, "state", state))


def _of_device(module: Any, index: int) -> _Accessors:
    return _torch(
        lambda: module.get_rng_state(index), lambda state: module.set_rng_state(state, index)
    )


class GlobalGenerators:
    """Python's, and NumPy's and PyTorch's if the program has imported those."""

    @staticmethod
    def _all() -> dict[str, _Accessors]:
        found = {"python": _python(random)}
        if numpy := sys.modules.get("numpy"):
            found["numpy"] = _legacy_numpy(numpy.random)
        if torch := sys.modules.get("torch"):
            found["cpu"] = stateful_generator(torch.default_generator)
            module = torch.get_device_module()
            # Asking a device that the program does not use would take memory on it.
            if module is not torch.cpu and module.is_available() and _is_in_use(module):
                kind = module.__name__.rpartition(".")[2]
                for index in range(module.device_count()):
                    found[f"{kind}:{index}"] = _of_device(module, index)
        return found

    def state_dict(self) -> dict[str, Any]:
        return {name: generator.state_dict() for name, generator in self._all().items()}

    def load_state_dict(self, state: Any) -> None:
        generators = self._all()
        # Another program's checkpoint may have anything under this name.
        is_ours = isinstance(state, dict) and ("cpu" in state or _has_packed_python(state))
        if not is_ours:
            warnings.warn("did not restore another program's generators", stacklevel=2)
            return
        for name, stored in state.items():
            if name in generators:
                generators[name].load_state_dict(stored)
            else:
                warnings.warn(f"there is no generator {name!r} here to restore", stacklevel=2)


def _has_packed_python(state: dict[str, Any]) -> bool:
    return isinstance(state.get("python"), tuple) and isinstance(state["python"][1], bytes)


def _is_in_use(module: Any) -> bool:
    return not hasattr(module, "is_initialized") or bool(module.is_initialized())

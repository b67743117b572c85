"""The Python package, beside torch.save, safetensors and torch.distributed.checkpoint."""

import os
import re
import shutil
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import inputs
import safetensors.torch
import torch
import torch.distributed.checkpoint as dcp
import transformers
from bench_libtorch import small_training_state
from libckpt.distributed import StorageReader, StorageWriter
from measure import fsync, race, report_memory, report_speedup, scratch

import libckpt

ROUNDS = 7


def clear(directory: Path) -> None:
    shutil.rmtree(directory)
    directory.mkdir()
    os.sync()


def rest() -> None:
    """After a peer's turn its OpenMP threads spin for 200 ms, on cores that the next one needs."""
    time.sleep(0.25)


def evict(directory: Path) -> None:
    for path in directory.iterdir():
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    rest()


def flattened(state: Any, prefix: str = "") -> dict[str, torch.Tensor]:
    """The tensors, as safetensors wants them: by dotted names, and tied ones once."""
    if isinstance(state, torch.Tensor):
        return {prefix: state}
    found: dict[int, tuple[str, torch.Tensor]] = {}
    for key, value in state.items() if isinstance(state, dict) else ():
        for name, tensor in flattened(value, f"{prefix}.{key}").items():
            found.setdefault(tensor.data_ptr(), (name, tensor))
    return dict(found.values())


def extra_mib(action: Callable[[], object]) -> float:
    def kib(field: str) -> int:
        return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])

    # This resets the peak.
    Path("/proc/self/clear_refs").write_text("5")
    before = kib("VmRSS")
    action()
    return (kib("VmHWM") - before) / 1024


def savers(state: Any, out: Path) -> dict[str, Callable[[], object]]:
    flat = flattened(state)

    def with_torch() -> None:
        torch.save(state, out / "a.pt")
        fsync(out / "a.pt")

    def with_safetensors() -> None:
        safetensors.torch.save_file(flat, out / "a.safetensors")
        fsync(out / "a.safetensors")

    return {
        "ours": lambda: libckpt.save(state, out / "a.ckz"),
        "torch.save + fsync": with_torch,
        "safetensors + fsync": with_safetensors,
    }


def compare(what: str, seconds: dict[str, float], *targets: float) -> None:
    ours = seconds.pop("ours")
    for (peer, theirs), target in zip(seconds.items(), targets, strict=True):
        report_speedup(what, ours, peer, theirs, target)


def measure_save(label: str, parts: dict[str, Any], out: Path) -> None:
    contenders = savers(libckpt.state_of(parts), out)
    compare(f"durable save, {label}", race(contenders, ROUNDS, lambda: clear(out)), 2, 1.5)
    report_memory(f"extra memory of save, {label}", extra_mib(contenders["ours"]))


def measure_restore(label: str, parts: dict[str, Any], out: Path) -> None:
    state = libckpt.state_of(parts)
    for save in savers(state, out).values():
        save()
    live = flattened(state)

    def copy(stored: dict[str, torch.Tensor]) -> None:
        for name, tensor in live.items():
            tensor.copy_(stored[name])

    contenders: dict[str, Callable[[], object]] = {
        "ours": lambda: libckpt.load_into(parts, out / "a.ckz"),
        "torch.load + copy": lambda: copy(flattened(torch.load(out / "a.pt"))),
        "mapped torch.load + copy": lambda: copy(flattened(torch.load(out / "a.pt", mmap=True))),
        "safetensors + copy": lambda: copy(safetensors.torch.load_file(out / "a.safetensors")),
    }
    compare(f"restore, warm cache, {label}", race(contenders, ROUNDS, rest), 3, 1, 1)
    compare(f"restore, cold cache, {label}", race(contenders, ROUNDS, lambda: evict(out)), 1, 1, 1)
    report_memory(f"extra memory of load_into, {label}", extra_mib(contenders["ours"]))


def measure_pause(label: str, parts: dict[str, Any], out: Path) -> None:
    state, futures = libckpt.state_of(parts), list[Any]()
    # Its fastest setting, which keeps its buffers as we do, needs a GPU.
    writer = dcp.FileSystemWriter(out / "dcp")
    with libckpt.Manager(out / "run", parts, keep=1) as run:

        def settle() -> None:
            run.wait()
            while futures:
                futures.pop().result()
            rest()

        contenders: dict[str, Callable[[], object]] = {
            "ours": lambda: run.save_async(0),
            "dcp.async_save": lambda: futures.append(dcp.async_save(state, storage_writer=writer)),
        }
        compare(f"pause of save_async, {label}", race(contenders, ROUNDS, settle), 2)
        settle()


def measure_distributed(label: str, parts: dict[str, Any], out: Path) -> None:
    state, threads = flattened(libckpt.state_of(parts)), torch.get_num_threads()
    ours, theirs = out / "ours", out / "theirs"
    saves: dict[str, Callable[[], object]] = {
        "ours": lambda: dcp.save(state, storage_writer=StorageWriter(ours)),
        "FileSystemWriter": lambda: dcp.save(
            state, storage_writer=dcp.FileSystemWriter(theirs, thread_count=threads)
        ),
    }
    compare(f"distributed save, {label}", race(saves, ROUNDS, lambda: clear(out)), 2)
    saves["ours"]()
    loads: dict[str, Callable[[], object]] = {
        "ours": lambda: dcp.load(state, storage_reader=StorageReader(ours)),
        "FileSystemReader": lambda: dcp.load(state, storage_reader=dcp.FileSystemReader(theirs)),
    }
    compare(f"distributed load, {label}", race(loads, ROUNDS, rest), 2)


def measure_overhead(label: str, source: Path, rounds: int, out: Path) -> None:
    contenders = savers(torch.load(source), out)
    del contenders["safetensors + fsync"]
    compare(f"durable save, {label}", race(contenders, rounds, lambda: clear(out)), 1)
    contenders["ours"]()
    loads: dict[str, Callable[[], object]] = {
        "ours": lambda: libckpt.load(out / "a.ckz"),
        "torch.load": lambda: torch.load(out / "a.pt"),
    }
    compare(f"load, {label}", race(loads, rounds), 1)


def pretrained(name: str, dtype: torch.dtype) -> Any:
    """With memory of its own, and not the file's."""
    model: Any = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=dtype)
    for parameter in model.parameters():
        parameter.data = parameter.data.clone()
    return model


def training_state() -> dict[str, Any]:
    model = pretrained("distilbert/distilgpt2", torch.float32)
    parts = {"model": model, "optimizer": torch.optim.AdamW(model.parameters())}
    libckpt.load_into(dict(parts), inputs.training_state())
    return parts


def bf16_weights() -> dict[str, Any]:
    return {"model": pretrained("HuggingFaceTB/SmolLM2-135M-Instruct", torch.bfloat16)}


def run() -> None:
    warnings.filterwarnings(
        "ignore", "torch.distributed is disabled|.*existing checkpoint|.*position"
    )
    for label, make in (("1 GB training state", training_state), ("bf16 weights", bf16_weights)):
        parts = make()
        for measure in (measure_save, measure_restore, measure_pause, measure_distributed):
            with scratch() as out:
                measure(label, parts, out)
    with scratch() as out:
        measure_overhead("1 MB", small_training_state(), 51, out)
        measure_overhead("100,000 tiny tensors", inputs.tiny_tensors(), 3, out)

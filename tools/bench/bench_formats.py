"""Every writer (from pt) and reader (to pt) of `ckpt convert` against a Python script.

Both sides end in fsync and read from the page cache. The script runs in this process, so its import
time is not counted; the start of ckpt is. Each side has two tries, but a script that keeps the
processor busy for seconds on tiny tensors has one.
"""

import itertools
import os
import shutil
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import format_scripts as scripts
import inputs
import torch
from measure import command, fsync, peak_mib, report, report_memory, report_speedup, scratch
from safetensors.torch import load_file

TARGET = 2


@dataclass
class Case:
    name: str
    save: Callable[[object, Path], object]
    load: Callable[[Path], object]
    # Where a script would take minutes, both sides get only this share of the input.
    share_of_large: float = 1
    share_of_tiny: float = 1
    writable: bool = True
    # The script's own format differs from ours, so each side reads the file that it wrote.
    stand_in: bool = False


CASES = [
    Case("pt", torch.save, scripts.load_pt),
    # The script for ckz is the one for pt.
    Case("ckz", torch.save, scripts.load_pt, stand_in=True),
    Case("safetensors", scripts.save_safetensors, load_file),
    Case("sharded", scripts.save_shards, scripts.load_shards),
    Case("npz", scripts.save_npz, scripts.load_npz),
    Case("mpk", scripts.save_mpk, scripts.load_mpk),
    Case("bpk", scripts.save_bpk_stand_in, scripts.load_bpk_stand_in, stand_in=True),
    Case("mpk.gz", scripts.save_mpk, scripts.load_mpk, share_of_large=0.1),
    Case("json", scripts.save_json, scripts.load_json, share_of_large=0.02),
    Case("json.gz", scripts.save_json, scripts.load_json, share_of_large=0.02),
    Case("pt-legacy", scripts.save_legacy, torch.load, writable=False),
    Case("dcp", scripts.save_dcp, scripts.load_dcp, share_of_tiny=0.1, writable=False),
    Case("trainer", scripts.save_trainer, scripts.load_trainer, writable=False),
    Case(
        "torchscript", scripts.save_script, scripts.load_script, share_of_tiny=0.1, writable=False
    ),
    Case("pickle", scripts.save_pickle, scripts.load_pickle, writable=False),
    # It holds one array, so it has no case of many tensors.
    Case("npy", scripts.save_npy, scripts.load_npy, share_of_tiny=0, writable=False),
]


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)
    os.sync()


def seconds(action: Callable[[], object], result: Path) -> float:
    remove(result)
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def part_of(whole: Path, share: float, path: Path) -> Path:
    """The tensors that fit the share, from the end, since the first is the largest."""
    if share == 1:
        return whole
    tensors = list(scripts.named_tensors(scripts.load_pt(whole)))[::-1]
    budget = share * sum(tensor.nbytes for _, tensor in tensors)
    sizes = itertools.accumulate(tensor.nbytes for _, tensor in tensors)
    torch.save(dict(tensors[: sum(size <= budget for size in sizes)][::-1]), path)
    return path


def compare(
    what: str,
    script: Callable[[], object],
    tries: int,
    theirs: Path,
    ours: Path,
    *arguments: object,
) -> float:
    """Reports the ratio, and returns the peak memory of ckpt."""

    def durable_script() -> None:
        script()
        for path in [*theirs.glob("*"), theirs]:
            fsync(path)

    remove(ours)
    mib = peak_mib("ckpt", "convert", *arguments)
    peer = min(seconds(durable_script, theirs) for _ in range(tries))
    convert = partial(command, "ckpt", "convert", *arguments)
    own = min(seconds(convert, ours) for _ in range(2))
    report_speedup(what, own, "Python", peer, TARGET)
    return mib


def measure(case: Case, whole: Path, is_tiny: bool) -> list[float]:
    share = case.share_of_tiny if is_tiny else case.share_of_large
    note = "" if share == 1 else f" ({share:.0%} of the input)"
    tries, peaks = 1 if is_tiny else 2, []
    with scratch() as folder:
        source = part_of(whole, share, folder / "part.pt")
        theirs, ours = folder / f"theirs.{case.name}", folder / f"ours.{case.name}"
        back = folder / "back.pt"
        save, options = case.save, []
        if case.name == "sharded":
            largest = 2_000_000 if is_tiny else 300_000_000
            save = partial(scripts.save_shards, largest=largest)
            options = ["--max-shard-size", largest]

        def write() -> None:
            save(scripts.load_pt(source), theirs)

        def read() -> None:
            torch.save(case.load(theirs), back)

        if case.writable:
            what = f"pt to {case.name}{note}"
            peaks.append(compare(what, write, tries, theirs, ours, source, ours, *options))
        else:
            write()
        if case.name != "pt":
            what, written = f"{case.name} to pt{note}", ours if case.stand_in else theirs
            peaks.append(compare(what, read, tries, back, back, written, back))
    return peaks


def run(cases: list[Case] = CASES, kinds: tuple[bool, ...] = (False, True)) -> None:
    warnings.simplefilter("ignore")
    for is_tiny in kinds:
        print("100,000 tensors of 16 floats:" if is_tiny else "Training state, 983 MB:")
        whole = inputs.tiny_tensors() if is_tiny else inputs.training_state()
        fitting = [case for case in cases if case.share_of_tiny > 0 or not is_tiny]
        mib, name = max((max(measure(case, whole, is_tiny)), case.name) for case in fitting)
        if is_tiny:
            report(f"peak memory with the tree, at most ({name})", f"{mib:.0f} MiB")
        else:
            report_memory(f"peak memory, at most ({name})", mib)

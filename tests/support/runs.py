"""Making run directories, and looking at what is left of them."""

import os
import time

import torch

HOUR = 3600
DAY = 24 * HOUR


def state(value=1.0, *, resumable=True, **extra):
    tree = {"model": {"fc.weight": torch.full((8, 8), float(value))}, **extra}
    if resumable:
        moments = {"step": torch.tensor(1.0), "exp_avg": torch.zeros(8, 8)}
        tree["optimizer"] = {"state": {0: moments}, "param_groups": [{"lr": 0.1, "params": [0]}]}
    return tree


def save(directory, *names, tree=None):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        torch.save(state() if tree is None else tree, directory / name)


def write(directory, files):
    for name, contents in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(contents)


def age(path, seconds):
    """Dates a file, or a directory and all in it, back."""
    then = time.time() - seconds
    for each in [path, *(path.rglob("*") if path.is_dir() else [])]:
        os.utime(each, (then, then), follow_symlinks=False)


def truncate(path):
    os.truncate(path, path.stat().st_size // 2)


def flip_weight(path):
    """Damages a tensor that `state()` made, so that only reading it shows."""
    data = bytearray(path.read_bytes())
    data[data.index(b"\x00\x00\x80\x3f" * 64) + 5] ^= 1
    path.write_bytes(data)


def names(directory):
    return set(os.listdir(directory))


def reasons(report):
    """Why each survivor was kept, from `gc --json`."""
    return {row["name"]: ", ".join(row["reasons"]) for row in report["keep"]}


def removed(report):
    return {row["name"] for row in report["remove"]}

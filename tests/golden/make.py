"""Writes the golden files that a directory lacks, and adds their outlines to its expected.txt:

    cd tests && ../dev run python -m golden.make golden/v1

A file that is there is never written again.
"""

import functools
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import safetensors.torch
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from burn import records
from container.features import state
from golden import runs, values
from golden.outline import outline
from libckpt.distributed import StorageWriter
from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh

import libckpt

SIZE = 4500  # Just large enough to be predicted.


def saved(tree, path, **options):
    libckpt.save(tree, path, **options)
    return tree


def converted(write, name, path):
    with tempfile.TemporaryDirectory() as scratch:
        write(Path(scratch, name))
        subprocess.run(["ckpt", "convert", Path(scratch, name), path], check=True)


def flip_a_weight(path):
    data = bytearray(path.read_bytes())
    data[data.index(b"\xccKZRC") + 24 + 30] ^= 1
    path.write_bytes(data)


def every_dtype():
    dtypes = {value for value in vars(torch).values() if isinstance(value, torch.dtype)}
    noise = torch.randint(2, (16,), dtype=torch.uint8)
    plain = (dtype for dtype in sorted(dtypes, key=str) if not str(dtype).startswith("torch.q"))
    return {str(dtype): noise.clone().view(dtype) for dtype in plain}


def plane_codings():
    """Noise below a few skewed values, which the writer shifts by each number of bits in turn."""

    def noisy(bits, shares):
        high = torch.multinomial(torch.tensor(shares, dtype=torch.float), 1000, replacement=True)
        return (torch.randint(1 << bits, (1000,)) | high << bits).byte()

    torch.manual_seed(0)
    falling = [0.6**rank for rank in range(12)]
    shifted = [noisy(bits, falling[:count]) for bits, count in [(2, 7), (3, 4), (4, 4), (4, 12)]]
    shifted += [noisy(5, shares) for shares in ([4, 0, 1, 0, 1, 0, 0, 1], falling[:2], falling[:4])]
    floats = (torch.bfloat16, torch.float64)
    return {
        "shifted": dict(enumerate(shifted, 1)),
        "sparse": {str(dtype): torch.randn(301).relu().to(dtype) for dtype in floats},
    }


def predictions(step):
    """Step 1 is predicted from step 0: at each width, and in blocks after the first."""
    torch.manual_seed(0)
    weights, drift = torch.randn(300, dtype=torch.float64), 1 + step * 1e-3 * torch.randn(300)
    floats = (torch.float8_e4m3fn, torch.float16, torch.float32, torch.float64)
    near = {str(dtype): (weights * drift).to(dtype) for dtype in floats}
    near["complex"] = torch.view_as_complex((weights * drift).float().reshape(-1, 2))
    near["integers"] = (weights * drift * 1e4).int()
    # Three blocks of float32, which differ only at their starts.
    long = torch.full([2 * 32768 + 300], 0.3)
    for start in (0, 32768, 65536):
        long[start : start + 300] = torch.randn(300)
    long[1:7] = torch.tensor([0, -0.0, 1e-7, -3e-5, torch.inf, -torch.inf])
    longs = {"bfloat16": long.bfloat16(), "float16": long.half(), "float32": long}
    if step:
        longs = {key: tensor.float() for key, tensor in longs.items()}
        for tensor in longs.values():
            tensor[::512] *= 1.001
    first = torch.randn(SIZE).bfloat16()
    return {
        "ema": {"first": first.float() * (1.0010 + 1e-5 * (1 + step))},
        "master": {"first": first.float() * 1.001},
        "model": {"first": first},
        "near": near,
        "long": longs | {"same": torch.arange(65_800, dtype=torch.int32) // 999},
    }


def write_pieces(path):
    tree = {"model": {"a": torch.randn(3, 5), 0: torch.arange(9)}, "step": 7}
    with libckpt.Writer(path) as writer:
        for key, tensor in tree["model"].items():
            writer.add(("model", key), tensor)
        writer.add("step", 7)
    return tree


def write_packed(path):
    with libckpt.Writer(path) as writer:
        for dtype, (_, data) in values.PACKED.items():
            writer.begin_tensor(dtype, dtype, [8])
            writer.append(data)


def write_recovered(path):
    with tempfile.TemporaryDirectory() as scratch:
        damaged = Path(scratch, "a.ckz")
        tree = saved({"lost": values.grid(), "kept": torch.arange(3)}, damaged)
        flip_a_weight(damaged)
        assert subprocess.run(["ckpt", "recover", damaged, path], check=False).returncode == 1
    return {"kept": tree["kept"]}


def write_exports(directory):
    directory.mkdir()
    for extension in ("pt", "safetensors", "npz", "mpk", "json.gz", "bpk"):
        libckpt.save(values.carried_tree(), directory / f"a.{extension}", metadata={"step": 3})
    shards = [f"{directory}/shards/", "--max-shard-size", "40B"]
    subprocess.run(["ckpt", "convert", directory / "a.pt", *shards], check=True)


def write_run(directory):
    """Step 1 is the base, 2 is pinned, 3 is best by a late metric, and 6 is the latest."""
    parts = runs.tuned_parts()
    options = {"keep": 6, "metric": "loss", "incremental": True, "rng": False}
    with libckpt.Manager(directory, parts, **options) as run:
        for step in range(1, 7):
            parts["model"](torch.randn(64)).sum().backward()
            parts["optimizer"].step()
            run.save(step, {} if step == 3 else {"loss": 1 / step}, metric_pending=step == 3)
        run.attach(3, {"loss": 0.01})
    subprocess.run(["ckpt", "pin", f"{directory}@2"], check=True)
    return runs.tuned_state(parts)


def write_eventful_run(directory):
    """Rank 1 goes on from another program's file. Its best, step 4, is damaged and saved again."""
    parts = {"weight": torch.zeros(4), "own": {"step": 1}}
    directory.mkdir()
    torch.save(parts | {"step": 1}, directory / "model_1.pt")
    options = {"keep": 9, "metric": "score", "mode": "max", "local": "own", "rng": False}
    manager = functools.partial(
        libckpt.Manager, directory, parts, rank=1, only_rank_zero_writes=False, **options
    )

    def save(run, step, score, name=None):
        parts["weight"][:] = parts["own"]["step"] = step
        return run.save(step, {"score": score}, name=name).path

    with manager() as run:
        run.resume()
        save(run, 2, 0.1, "chosen-2")
        save(run, 3, 0.5)
        flip_a_weight(Path(save(run, 4, 0.9)))
    with manager() as run:
        assert run.resume().step == 3
        save(run, 4, 0.2)


def write_every_part(directory):
    parts = runs.every_part()
    for batch, _ in zip(parts["data"].indices(), range(2), strict=False):
        parts["model"](torch.randn(len(batch), 3)).square().sum().backward()
        for name, method in [("optimizer", "step"), ("scheduler", "step"), ("ema", "update")]:
            getattr(parts[name], method)()
    parts["tensor"] += 2
    parts["values"]["seen"], parts["values"]["options"].warm = 8, True
    parts["torch"].manual_seed(1)
    with libckpt.Manager(directory, parts) as run:
        run.save(2)
    return runs.what_comes_next(parts)


def write_rank(rank, meeting, directory):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo", f"file://{meeting}/store", world_size=2, rank=rank)
    tree, mesh = runs.sharded_state(), init_device_mesh("cpu", (2,))
    for axis, name in enumerate(["rows", "columns"]):
        tree["model"][name] = distribute_tensor(tree["model"][name], mesh, [Shard(axis)])
    dcp.save(tree, storage_writer=StorageWriter(directory, step=4, metrics={"loss": 0.5}))
    dist.destroy_process_group()


def write_distributed(directory):
    with tempfile.TemporaryDirectory() as meeting:
        torch.multiprocessing.spawn(write_rank, (meeting, directory / "step-4"), nprocs=2)


def write_lightning_run(directory):
    # Lightning stores absolute paths.
    with tempfile.TemporaryDirectory() as scratch:
        runs.fit(scratch, epochs=3)
        shutil.copytree(scratch, directory)


def write_libtorch_run(directory):
    trainer = Path(os.environ["CKPT_BUILD"], "docs/examples/trainer")
    subprocess.run([trainer, directory, "5"], check=True)


def write_values(path):
    libckpt.save(values.python_values(), path, metadata={"notes": ["a long one"] * 99})


def write_foreign_safetensors(path):
    tree = {"w": values.grid()}
    converted(lambda to: safetensors.torch.save_file(tree, to, {"by": "me"}), "a.safetensors", path)
    return tree


# Each returns the tree to outline, unless the tests can make it again.
WRITERS = {
    "features.ckz": lambda path: saved(state(0, SIZE), path, metadata={"step": 3}),
    "delta.ckz": lambda path: saved(state(1, SIZE), path, base=path.with_name("features.ckz")),
    "dtypes.ckz": lambda path: saved(every_dtype(), path),
    "planes.ckz": lambda path: saved(plane_codings(), path),
    "before.ckz": lambda path: saved(predictions(0), path),
    "after.ckz": lambda path: saved(predictions(1), path, base=path.with_name("before.ckz")),
    "pieces.ckz": write_pieces,
    "empty.ckz": lambda path: libckpt.Writer(path).commit(),
    "packed.ckz": write_packed,
    "values.ckz": write_values,
    "recovered.ckz": write_recovered,
    "from-safetensors.ckz": write_foreign_safetensors,
    "from-pt.ckz": lambda path: converted(
        lambda to: torch.save(values.pickled_values(), to, pickle_protocol=4), "a.pt", path
    ),
    "from-burn.ckz": lambda path: converted(
        lambda to: records.write(to, values.burn_record()), "a.mpk", path
    ),
    "exports": write_exports,
    "run": write_run,
    "eventful": write_eventful_run,
    "parts": write_every_part,
    "distributed": write_distributed,
    "lightning": write_lightning_run,
    "libtorch": write_libtorch_run,
}


def main(directory):
    directory.mkdir(exist_ok=True)
    for name, write in WRITERS.items():
        if not (directory / name).exists() and (tree := write(directory / name)):
            with (directory / "expected.txt").open("a") as expected:
                expected.writelines(f"{line}\n" for line in outline(tree, name))


if __name__ == "__main__":
    main(Path(sys.argv[1]))

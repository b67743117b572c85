"""The programs in docs/examples, and with them the promise that a killed trainer loses nothing."""

import io
import os
import random
import signal
import subprocess
import time

import pytest
import torch
from support.trees import assert_same_tree

STEPS = 200


@pytest.fixture(scope="module")
def trainer(build_directory):
    return build_directory / "docs/examples/trainer"


@pytest.fixture(scope="module")
def unbroken(trainer, tmp_path_factory):
    """The directory of a run that nothing disturbed, and the loss at each of its saves."""
    directory = tmp_path_factory.mktemp("unbroken")
    lines = subprocess.check_output([trainer, directory, str(STEPS)], text=True).splitlines()
    return directory, {int(line.split()[1].rstrip(":")): float(line.split()[-1]) for line in lines}


def load(ckpt, path):
    return torch.load(io.BytesIO(ckpt("convert", path, "-", "--to", "pt", text=False).stdout))


def is_saving(directory):
    return any(name.endswith(".ckpt-tmp") and ".ckz" in name for name in os.listdir(directory))


def kill_at_random(trainer, directory, generator, in_a_save):
    with subprocess.Popen([trainer, directory, str(STEPS)], stdout=subprocess.PIPE) as process:
        for _ in range(generator.randint(1, 3)):
            process.stdout.readline()
        if in_a_save:
            # Stopped, it holds still for a look at the directory.
            while True:
                process.send_signal(signal.SIGSTOP)
                os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
                if is_saving(directory) or process.poll() is not None:
                    break
                process.send_signal(signal.SIGCONT)
                time.sleep(generator.uniform(0, 0.0005))
        else:
            time.sleep(generator.uniform(0, 0.005))
        process.kill()
    assert process.returncode == -signal.SIGKILL


def test_a_killed_trainer_ends_with_the_same_bits_and_the_policys_files(
    trainer, unbroken, ckpt, tmp_path
):
    reference, losses = unbroken
    generator = random.Random(0)
    for kill in range(8):
        kill_at_random(trainer, tmp_path, generator, in_a_save=kill % 2 == 1)
    subprocess.run([trainer, tmp_path, str(STEPS)], check=True, stdout=subprocess.DEVNULL)

    best = min(losses, key=losses.get)
    kept = {f"checkpoint-{step}.ckz" for step in (best, STEPS - 5, STEPS)}
    assert set(os.listdir(tmp_path)) == kept | {"checkpoint-best"}
    assert os.readlink(tmp_path / "checkpoint-best") == f"checkpoint-{best}.ckz"
    for name in kept:
        assert_same_tree(load(ckpt, tmp_path / name), load(ckpt, reference / name))


def test_saving_needs_no_temporary_directory(trainer, tmp_path):
    environment = {**os.environ, "TMPDIR": str(tmp_path / "absent")}
    subprocess.run([trainer, tmp_path, "5"], check=True, env=environment, stdout=subprocess.DEVNULL)
    assert sorted(os.listdir(tmp_path)) == ["checkpoint-5.ckz", "checkpoint-best"]


def test_the_reader_reads_pythons_file_and_links_no_libtorch(build_directory, tmp_path):
    reader = build_directory / "docs/examples/read_weights"
    torch.save({"model": {"fc.bias": torch.tensor([1.5, -2]).bfloat16()}}, tmp_path / "a.pt")
    output = subprocess.check_output([reader, tmp_path / "a.pt", "model/fc.bias"], text=True)
    assert output.split() == ["1.5", "-2"]
    libraries = subprocess.check_output(["ldd", reader], text=True)
    assert "libckpt" in libraries
    assert "libtorch" not in libraries

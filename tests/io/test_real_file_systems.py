"""A disk that is really full and a directory that is really read-only, in a mount namespace."""

import subprocess

import pytest
import torch

UNSHARE = ["unshare", "--map-root-user", "--mount"]


@pytest.fixture
def on_tmpfs(tmp_path):
    """Runs a shell script in tmp_path, where `disk` is a tmpfs of 6 MiB."""
    (tmp_path / "disk").mkdir()
    mount = "mount -t tmpfs -o size=6m none disk"
    if subprocess.run([*UNSHARE, *mount.split()], cwd=tmp_path, check=False).returncode:
        pytest.skip("this user cannot mount a tmpfs")
    torch.save({"weight": torch.randn(1000)}, tmp_path / "small.pt")
    torch.save({"weight": torch.randn(3_000_000)}, tmp_path / "large.pt")

    def run(script):
        command = [*UNSHARE, "sh", "-c", f"{mount}\n{script}"]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)

    return run


@pytest.mark.parametrize("extension", ["ckz", "pt", "safetensors", "mpk.gz"])
def test_a_full_disk_keeps_the_old_file_and_leaves_nothing_else(on_tmpfs, extension):
    result = on_tmpfs(f"""
        ckpt convert small.pt disk/a.{extension} >/dev/null
        ckpt convert large.pt disk/a.{extension} --force; echo $?
        ls -A disk
        ckpt diff --quiet small.pt disk/a.{extension}; echo $?
    """)
    assert result.stdout.split() == ["2", f"a.{extension}", "0"]
    assert f"disk/a.{extension}: cannot write: No space left on device" in result.stderr


def test_a_full_disk_can_be_collected(on_tmpfs):
    result = on_tmpfs("""
        for name in model-1 optim-1 model-2 optim-2; do
            ckpt convert small.pt disk/$name.mpk >/dev/null
        done
        cat large.pt >disk/filler
        ckpt gc disk --keep 1 --keep-best 0 >/dev/null; echo $?
        ls -A disk
    """)
    assert result.stdout.split() == ["0", "filler", "model-2.mpk", "optim-2.mpk"]
    assert "No space left on device" in result.stderr


def test_a_read_only_directory_can_be_read_but_loses_nothing(on_tmpfs):
    result = on_tmpfs("""
        for step in 1 2 3; do ckpt convert small.pt disk/step-$step.ckz >/dev/null; done
        mount -o remount,ro disk
        ckpt verify disk/*.ckz >/dev/null; echo $?
        ckpt convert small.pt disk/step-4.ckz; echo $?
        ckpt gc disk --keep 1 --dry-run >/dev/null; echo $?
        ckpt gc disk --keep 1 >/dev/null; echo $?
        ls -A disk
    """)
    assert result.stdout.split() == ["0", "2", "0", "2", "step-1.ckz", "step-2.ckz", "step-3.ckz"]
    assert "disk/step-4.ckz: cannot create: Read-only file system" in result.stderr

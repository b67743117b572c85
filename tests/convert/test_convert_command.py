"""Names, refusals, pipes, permissions and interruption."""

import os
import pty
import resource
import signal
import subprocess
import time

import pytest
import torch
from safetensors.torch import load_file, save_file
from support.headers import entry, join_file
from support.trees import assert_same_tree

STATE = {"w": torch.arange(100_000.0)}


@pytest.fixture(autouse=True)
def source(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_file(STATE, "a.safetensors")
    return tmp_path / "a.safetensors"


def files():
    return sorted(os.listdir())


@pytest.mark.parametrize(
    ("name", "result"),
    [
        ("epoch-3.pt", "epoch-3.ckz"),
        ("best.pth.tar", "best.ckz"),
        ("model-3.mpk.gz", "model-3.ckz"),
        ("loss=0.12.ckpt", "loss=0.12.ckz"),
        ("loss=0.12", "loss=0.12.ckz"),
    ],
)
def test_the_source_name_takes_the_new_extension(ckpt, source, name, result):
    source.rename(name)
    (line,) = ckpt("convert", name, "--to", "ckz").stdout.splitlines()
    assert line.startswith(f"{name} -> {result}: 1 tensor, ")
    assert files() == sorted([name, result])


def test_a_directory_as_destination_takes_the_source_name(ckpt):
    ckpt("convert", "a.safetensors", "new/deep/", "--to", "pt")
    assert os.listdir("new/deep") == ["a.pt"]


def test_replaces_only_with_force(ckpt, tmp_path):
    (tmp_path / "a.pt").write_text("precious")
    assert "--force" in ckpt("convert", "a.safetensors", "--to", "pt", status=2).stderr
    assert (tmp_path / "a.pt").read_text() == "precious"
    ckpt("convert", "a.safetensors", "--to", "pt", "--force")
    assert_same_tree(torch.load("a.pt"), STATE)


@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_never_replaces_the_source(ckpt, source, link):
    link("a.safetensors", "b.pt")
    before = source.read_bytes()
    for paths in (["a.safetensors", "b.pt"], ["b.pt", "./a.safetensors"], ["-", "b.pt"]):
        with source.open("rb") as stdin:
            assert "is the source" in ckpt("convert", *paths, "-f", stdin=stdin, status=2).stderr
    assert source.read_bytes() == before


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["b.pt", "--to", "ckz"], "contradicts"),
        (["--to", "safetensors"], "is the source"),
        (["b.weights"], "--to"),
        ([], "--to"),
        (["--to", "gguf"], "mpk.gz"),
        (["b.pt", "c.pt"], "--out-dir"),
        (["b.pt", "--base", "c.ckz"], "--base is for ckz"),
        (["b.pt", "--max-shard-size", "1GB"], "is for safetensors"),
        (["b", "--max-shard-size", "1 parsec"], "500MB"),
        (["b.pt", "--layout", "burn"], "Burn's formats"),
        (["b.mpk", "--linear", "fc"], "--like"),
        (["b.pt", "--dtype", "int8"], "floats"),
        (["b.pt", "--weights", "best"], "raw or ema"),
        (["b.pt", "--rename", "w"], "OLD=NEW"),
        (["missing/b.pt"], "No such file"),
    ],
)
def test_a_bad_request_writes_nothing(ckpt, arguments, cause):
    assert cause in ckpt("convert", "a.safetensors", *arguments, "--force", status=2).stderr
    assert files() == ["a.safetensors"]


@pytest.mark.parametrize("form", ["ckz", "pt", "safetensors", "mpk.gz", "npz"])
def test_pipes(ckpt, source, form):
    piped = ckpt("convert", "-", "-", "--to", form, input=source.read_bytes(), text=False).stdout
    ckpt("convert", "-", "b.pt", input=piped, text=False)
    assert_same_tree(torch.load("b.pt"), STATE)
    ckpt("convert", "-", "c.pt", input=piped[:-9], text=False, status=2)
    assert files() == ["a.safetensors", "b.pt"]


def on_a_terminal(*arguments):
    ours, theirs = pty.openpty()
    status = subprocess.call(["ckpt", "convert", *arguments], stdout=theirs, stderr=theirs)
    os.close(theirs)
    with open(ours, "rb", buffering=0) as terminal:
        return status, terminal.read(4096).decode()


def test_progress_is_for_terminals_and_binary_is_not(ckpt):
    status, shown = on_a_terminal("a.safetensors", "b.ckz")
    assert status == 0
    assert "% of 390.6 KiB" in shown
    assert ckpt("convert", "a.safetensors", "c.ckz").stderr == ""
    status, shown = on_a_terminal("a.safetensors", "-", "--to", "ckz")
    assert status == 2
    assert "is a terminal" in shown


@pytest.mark.parametrize("form", ["ckz", "pt", "safetensors", "mpk.gz", "bpk", "npz"])
def test_the_bytes_depend_on_neither_time_nor_threads(ckpt, tmp_path, form):
    ckpt("convert", "a.safetensors", f"b.{form}", "--threads", 1)
    first = (tmp_path / f"b.{form}").read_bytes()
    os.utime("a.safetensors", (1, 1))
    ckpt("convert", "a.safetensors", f"b.{form}", "--threads", 3, "--force")
    assert (tmp_path / f"b.{form}").read_bytes() == first


@pytest.mark.parametrize(("mode", "expected"), [(0o600, 0o600), (0o440, 0o640), (0o777, 0o644)])
def test_the_result_is_as_private_as_the_source(ckpt, source, mode, expected):
    source.chmod(mode)
    ckpt("convert", source, "b.ckz", umask=0o022)
    assert os.stat("b.ckz").st_mode & 0o777 == expected
    os.chmod("b.ckz", 0o644)
    ckpt("convert", source, "b.ckz", "--force", umask=0o022)
    assert os.stat("b.ckz").st_mode & 0o777 == expected


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize(("options", "files_begun"), [([], 1), (["--max-shard-size", "1"], 2)])
def test_a_signal_leaves_nothing(source, number, options, files_begun):
    size = 1 << 36
    join_file(source, {"a": entry("U8", [1], 0, 1), "b": entry("U8", [size - 1], 1, size)})
    os.truncate(source, source.stat().st_size + size)
    with subprocess.Popen(
        ["ckpt", "convert", source, "b.safetensors", *options],
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),
    ) as process:
        while len(files()) <= files_begun and process.poll() is None:
            time.sleep(0.001)
        process.send_signal(number)
    assert process.returncode == -number
    assert files() == ["a.safetensors"]


def test_a_failed_write_keeps_the_old_file(ckpt, tmp_path):
    (tmp_path / "b.pt").write_text("old")

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    result = ckpt("convert", "a.safetensors", "b.pt", "-f", preexec_fn=limit_file_size, status=2)
    assert "b.pt" in result.stderr
    assert (tmp_path / "b.pt").read_text() == "old"
    assert files() == ["a.safetensors", "b.pt"]


def test_many_inputs_go_on_after_a_failure(ckpt, tmp_path):
    (tmp_path / "bad.pt").touch()
    torch.save(STATE, "c.pth")
    sources = ["a.safetensors", "bad.pt", "c.pth"]
    result = ckpt("convert", *sources, "--to", "safetensors", "--out-dir", "out", status=2)
    assert "bad.pt" in result.stderr
    assert sorted(os.listdir("out")) == ["a.safetensors", "c.safetensors"]
    assert_same_tree(load_file("out/c.safetensors"), STATE)


def test_many_inputs_cannot_replace_one_another(ckpt):
    torch.save(STATE, "a.pt")
    both = ["a.pt", "a.safetensors", "--force"]
    assert "both" in ckpt("convert", *both, "--to", "ckz", "--out-dir", "out", status=2).stderr
    assert "source" in ckpt("convert", *both, "--to", "pt", "--out-dir", ".", status=2).stderr
    assert files() == ["a.pt", "a.safetensors"]


def test_a_run_directory_gives_its_latest(ckpt):
    os.mkdir("run")
    for step in (9, 10):
        torch.save({"w": torch.full([2], step)}, f"run/step-{step}.pt")
    for wanted, step in (("latest", 10), ("9", 9)):
        ckpt("convert", f"run@{wanted}", "b.safetensors", "--force")
        assert load_file("b.safetensors")["w"].tolist() == [step, step]


def test_brackets_are_part_of_a_name_or_a_glob(ckpt, tmp_path):
    torch.save([torch.zeros(1), torch.ones(1), torch.ones(2)], tmp_path / "[a,b]")
    ckpt("convert", "[a,b]", "two.pt", "--select", "[01]", cwd=tmp_path)
    assert torch.load(tmp_path / "two.pt") == [0, 1]


def test_many_threads_on_transposed_tensors_stay_within_the_memory_limit(build_directory, tmp_path):
    weight = torch.randn(2048, 4096)
    tree = {"model": {"w": weight.t()}, "ema": {"w": (weight * 1.0001).t()}}
    torch.save(tree, tmp_path / "a.pt")
    command = ["ckpt", "convert", tmp_path / "a.pt", "--to", "ckz", "--threads", "24"]
    printed = subprocess.check_output([build_directory / "tools/bench/peak_memory", *command])
    assert int(printed.split()[-1]) < 128 << 10

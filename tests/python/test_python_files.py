"""save, load, open and Writer, on paths and on file objects."""

import functools
import gzip
import http.server
import io
import lzma
import os
import signal
import tarfile
import threading
import time
import zipfile

import fsspec
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support.trees import assert_same_tree

import libckpt


@pytest.fixture
def state():
    model = {"a.weight": torch.randn(300, 500), "b.weight": torch.randn(8).bfloat16()}
    return {"model": model, "moments": [torch.randn(1 << 20) for _ in range(4)], "step": 3}


class Counting(io.BytesIO):
    count = 0

    def read(self, size=-1):
        data = super().read(size)
        self.count += len(data)
        return data


@pytest.mark.parametrize("extension", ["ckz", "pt", "safetensors"])
def test_the_extension_picks_the_format(extension, state, tmp_path):
    path = tmp_path / f"a.{extension}"
    libckpt.save(state, path, metadata={"step": 3})
    assert_same_tree(libckpt.load(path), state)
    with libckpt.open(path) as opened:
        assert (opened.format, opened.metadata["step"]) == (extension, 3)


def test_numpy_files_give_arrays(tmp_path):
    np.savez(tmp_path / "a.npz", x=np.arange(3), names=np.array(["a"]))
    assert_same_tree(
        libckpt.load(tmp_path / "a.npz"), {"x": np.arange(3), "names": np.array(["a"])}
    )
    assert isinstance(libckpt.load(tmp_path / "a.npz", framework="torch")["x"], torch.Tensor)


def test_select_reads_little_more_than_it_needs(state):
    file = Counting()
    libckpt.save(state, file)
    file.seek(0)
    assert_same_tree(libckpt.load(file, select="model"), state["model"])
    assert file.count < 1.3 * state["model"]["a.weight"].nbytes
    file.seek(0)
    assert libckpt.load(file, exclude=["moments", "*.weight"]) == {"model": {}, "step": 3}


def test_many_threads_fetch_each_byte_about_once():
    file, tensor = Counting(), torch.randn(12 << 20)
    libckpt.save(tensor, file)
    file.seek(0)
    assert torch.equal(libckpt.load(file, threads=32), tensor)
    assert file.count < 1.05 * len(file.getbuffer())


@pytest.mark.parametrize("kind", [io.BytesIO, Counting, "rb", "r+b"])
def test_a_file_object_is_read_from_its_position_and_left_open(kind, state, tmp_path):
    with open(tmp_path / "a", "wb") as file:
        file.write(b"prefix")
        libckpt.save(state, file)
    path = tmp_path / "a"
    with open(path, kind) if isinstance(kind, str) else kind(path.read_bytes()) as file:
        assert file.read(6) == b"prefix"
        assert_same_tree(libckpt.load(file), state)
        assert not file.closed


def in_a_tar(data):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz", compresslevel=1) as archive:
        member = tarfile.TarInfo("a")
        member.size = len(data)
        archive.addfile(member, io.BytesIO(data))
    return packed.getvalue()


def from_a_tar(mode, file):
    archive = tarfile.TarFile.open(fileobj=file, mode=mode)
    return archive.extractfile(archive.next())


def in_a_zip(data):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a", data)
    return packed.getvalue()


@pytest.mark.parametrize("format_name", ["ckz", "pt"])
@pytest.mark.parametrize(
    ("pack", "unpack"),
    [
        (gzip.compress, gzip.open),
        (gzip.compress, lambda file: io.BufferedReader(gzip.GzipFile(fileobj=file))),
        (lzma.compress, lzma.open),
        (in_a_zip, lambda file: zipfile.ZipFile(file).open("a")),  # noqa: SIM115
        (in_a_tar, functools.partial(from_a_tar, "r:gz")),
        (in_a_tar, functools.partial(from_a_tar, "r|gz")),
    ],
)
def test_a_compressed_file_is_unpacked_once(pack, unpack, format_name):
    state, plain = {"weight": torch.randn(1 << 17)}, io.BytesIO()
    libckpt.save(state, plain, format=format_name)
    file = Counting(pack(plain.getvalue()))
    assert_same_tree(libckpt.load(unpack(file)), state)
    assert file.count < 1.2 * len(file.getbuffer())


def test_a_file_object_at_its_end_is_not_called_damaged():
    file = io.BytesIO()
    libckpt.save(1, file)
    with pytest.raises(ValueError, match=r"seek\(0\)"):
        libckpt.load(file)


def test_device(state, tmp_path):
    libckpt.save(state, tmp_path / "a.ckz")
    assert libckpt.load(tmp_path / "a.ckz", device="meta")["moments"][0].is_meta


def test_errors_have_pythons_types(state, tmp_path):
    path = tmp_path / "a.ckz"
    with pytest.raises(FileNotFoundError, match=r"a\.ckz"):
        libckpt.load(path)
    with pytest.raises(FileNotFoundError):
        libckpt.load(f"{tmp_path}@latest")
    libckpt.save(state, path)
    with pytest.raises(FileExistsError):
        libckpt.save(state, path, replace=False)
    with pytest.raises(KeyError, match="modle"):
        libckpt.load(path, select="modle")
    with pytest.raises(ValueError, match="one of ckz pt"):
        libckpt.save(state, path, format="h5")
    with pytest.raises(TypeError, match="expected a path"):
        libckpt.save(path.name, state)
    damaged = bytearray(path.read_bytes())
    damaged[len(damaged) // 2] ^= 1
    with pytest.raises(libckpt.CorruptError, match="moments/"):
        libckpt.load(io.BytesIO(damaged))


def test_a_view_is_checked_with_its_storage(tmp_path):
    torch.save({"view": torch.full((1000,), 7, dtype=torch.uint8)[:10]}, tmp_path / "a.pt")
    damaged = (tmp_path / "a.pt").read_bytes().replace(b"\7" * 1000, b"\0" + b"\7" * 999)
    with pytest.raises(libckpt.CorruptError, match="view"):
        libckpt.load(io.BytesIO(damaged))
    with pytest.raises(libckpt.CorruptError):
        libckpt.open(io.BytesIO(damaged))["view"][:2]


def test_a_pipe(state):
    reading, writing = os.pipe()

    def produce():
        with open(writing, "wb", buffering=0) as pipe:
            libckpt.save(state, pipe)

    thread = threading.Thread(target=produce)
    thread.start()
    with open(reading, "rb") as pipe:
        assert_same_tree(libckpt.load(pipe), state)
        pipe.read()
    thread.join()


@pytest.fixture
def ctrl_c():
    """A shell's background job starts with SIGINT ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def test_ctrl_c_stops_a_save(ctrl_c):
    class Slow(io.BytesIO):
        def write(self, data):
            time.sleep(0.02)
            return super().write(data)

    file = Slow()
    state = torch.randn(16 << 20)
    threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        libckpt.save(state, file)
    assert file.tell() < state.nbytes / 2


def test_ctrl_c_reaches_the_engine_while_no_python_runs(ctrl_c, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    received = []

    def drain():
        with open(tmp_path / "pipe", "rb") as pipe:
            received.append(len(pipe.read(1)))
            os.kill(os.getpid(), signal.SIGINT)
            time.sleep(0.1)
            received.append(len(pipe.read()))

    state = torch.randn(16 << 20)
    thread = threading.Thread(target=drain)
    thread.start()
    with pytest.raises(KeyboardInterrupt):
        libckpt.save(state, tmp_path / "pipe", threads=1)
    thread.join()
    assert sum(received) < state.nbytes / 2


def test_a_base(state, tmp_path):
    libckpt.save(state, tmp_path / "old.ckz")
    state["model"]["b.weight"] += 1
    libckpt.save(state, tmp_path / "new.ckz", base=tmp_path / "old.ckz")
    assert (tmp_path / "new.ckz").stat().st_size < (tmp_path / "old.ckz").stat().st_size / 100
    assert libckpt.open(tmp_path / "new.ckz").base == "old.ckz"
    assert_same_tree(libckpt.load(tmp_path / "new.ckz"), state)
    (tmp_path / "old.ckz").unlink()
    with pytest.raises(libckpt.CorruptError, match=r"old\.ckz"):
        libckpt.load(tmp_path / "new.ckz")


def test_open_is_lazy(state):
    file = Counting()
    libckpt.save(state, file)
    file.seek(0)
    with libckpt.open(file) as opened:
        assert (list(opened), opened["step"]) == (list(state), 3)
        assert opened.tensors["model/b.weight"].dtype == "bfloat16"
        assert opened["model"]["a.weight"].shape == opened["model/a.weight"].shape == (300, 500)
        assert torch.equal(opened["moments"][2][1000:1010], state["moments"][2][1000:1010])
        assert file.count < state["moments"][2].nbytes / 4
        copy = io.BytesIO()
        libckpt.save(opened.tree, copy)
    assert_same_tree(libckpt.load(io.BytesIO(copy.getvalue())), state)
    with pytest.raises(ValueError, match="closed"):
        opened.load()


bounds = st.none() | st.integers(-8, 8)
steps = st.integers(-4, 3) | st.builds(slice, bounds, bounds, st.none() | st.integers(1, 9))


@given(st.lists(steps, max_size=3), st.booleans())
def test_slices_agree_with_pytorch(index, from_the_end):
    tensor, file = torch.arange(120).reshape(4, 5, 6), io.BytesIO()
    libckpt.save(tensor, file)
    index = (..., *index) if from_the_end else tuple(index)
    assert_same_tree(libckpt.open(io.BytesIO(file.getvalue())).tree[index], tensor[index])


def test_a_writer_publishes_only_on_commit(state, tmp_path):
    path, big = tmp_path / "a.ckz", torch.randn(400, 300)
    with libckpt.Writer(path, metadata={"step": 3}) as writer:
        writer.add("model", state["model"])
        writer.add(("state", 0), [1])
        writer.begin_tensor("state/big", big.dtype, big.shape)
        with pytest.raises(TypeError, match="float64"):
            writer.append(big.double())
        writer.append(big[:100].t().contiguous().t())
        writer.append(big[100:300].numpy())
        writer.append(big[300:].numpy().tobytes())
        assert not path.exists()
    expected = {"model": state["model"], "state": {0: [1], "big": big}}
    assert_same_tree(libckpt.load(path), expected)

    with pytest.raises(ValueError, match="only ckz"):
        libckpt.Writer(tmp_path / "a.pt")
    with pytest.raises(ValueError, match="lacks 8 bytes"), libckpt.Writer(path) as writer:
        writer.begin_tensor("short", np.float32, [2])
    with pytest.raises(ZeroDivisionError), libckpt.Writer(path) as writer:
        writer.add("a", 1 / 0)
    assert list(tmp_path.iterdir()) == [path]
    assert_same_tree(libckpt.load(path), expected)


def test_a_url_is_published_only_when_whole(state, tmp_path):
    url = f"memory://{tmp_path.name}/a.ckz"
    writer = libckpt.Writer(url)
    writer.add("a", state)
    writer.abandon()
    assert not fsspec.filesystem("memory").exists(url)
    libckpt.save(state, url)
    assert_same_tree(libckpt.load(url), state)
    fsspec.filesystem("memory").rm(url)


def test_a_url_inside_an_archive(state, tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive, archive.open("a.ckz", "w") as file:
        libckpt.save(state["model"], file)
    assert_same_tree(libckpt.load(f"zip://a.ckz::{tmp_path}/a.zip"), state["model"])


def test_a_web_server_without_ranges(state, tmp_path):
    libckpt.save(state, tmp_path / "a.ckz")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/a.ckz"
        loaded = libckpt.load(url, storage_options={"block_size": 0})
        server.shutdown()
    assert_same_tree(loaded, state)


def test_processes_may_save_to_one_path_at_once(fork, tmp_path):
    def save_often():
        for _ in range(30):
            libckpt.save({"w": torch.ones(1000)}, tmp_path / "same.ckz")

    children = [fork(save_often) for _ in range(3)]
    for child in children:
        child.join()
    assert [child.exitcode for child in children] == [0, 0, 0]
    assert [path.name for path in tmp_path.iterdir()] == ["same.ckz"]

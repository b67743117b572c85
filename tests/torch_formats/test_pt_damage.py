"""Bad PyTorch and NumPy files get an error that says what is wrong, and never a wrong value."""

import io
import pickle
import random
import subprocess
import zipfile

import numpy as np
import pytest
import torch


def written(save, *arguments, **options):
    save(buffer := io.BytesIO(), *arguments, **options)
    return buffer.getvalue()


def torch_file(tree, **options):
    return written(lambda file: torch.save(tree, file, **options))


def deflated(data):
    def save(file):
        old = zipfile.ZipFile(io.BytesIO(data))
        with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as new:
            for name in old.namelist():
                new.writestr(name, old.read(name))

    return written(save)


TREE = {"a": torch.arange(40.0), "view": torch.arange(30).view(5, 6)[1:3].t(), "step": 7}
ARRAYS = {"a": np.arange(40.0), "empty": np.zeros((0, 3))}
CHECKSUMMED = {
    "pt": torch_file(TREE),
    "deflated pt": deflated(torch_file(TREE)),
    "npz": written(np.savez, **ARRAYS),
    "deflated npz": written(np.savez_compressed, **ARRAYS),
}
FILES = CHECKSUMMED | {
    "legacy": torch_file(TREE, _use_new_zipfile_serialization=False),
    "pickle": pickle.dumps(TREE),
    "npy": written(np.save, ARRAYS["a"]),
}


@pytest.fixture
def file_of(tmp_path):
    def write(data):
        (tmp_path / "bad").write_bytes(data)
        return tmp_path / "bad"

    return write


def as_pt(path):
    command = ["ckpt", "convert", path, "-", "--to", "pt"]
    return subprocess.run(command, capture_output=True, check=False)


@pytest.mark.parametrize("kind", CHECKSUMMED)
def test_a_flipped_bit_gives_an_error_or_the_same_values(file_of, kind):
    data, rng = CHECKSUMMED[kind], random.Random(0)
    expected = as_pt(file_of(data)).stdout
    statuses = set()
    for position in rng.sample(range(len(data)), 100):
        flipped = bytearray(data)
        flipped[position] ^= 1 << rng.randrange(8)
        result = as_pt(file_of(flipped))
        assert result.returncode == 2 or result.stdout == expected, position
        statuses.add(result.returncode)
    assert statuses == {0, 2}


@pytest.mark.parametrize("kind", FILES)
def test_truncation_is_damage(ckpt, file_of, kind):
    data = FILES[kind]
    ckpt("verify", file_of(data))
    for size in [*range(20, len(data), len(data) // 12), len(data) - 1]:
        result = ckpt("verify", file_of(data[:size]), status=1)
        assert "truncated" in result.stdout + result.stderr, size


def test_damage_in_the_unused_part_of_a_storage_is_found(ckpt, file_of):
    data = bytearray(torch_file({"view": torch.ones(200_000)[:10]}))
    data[len(data) // 2] ^= 1
    ckpt("inspect", file_of(data))
    assert b"CRC" in as_pt(file_of(data)).stderr


def test_verify_checks_records_that_no_tensor_uses(ckpt, file_of):
    data = bytearray(CHECKSUMMED["pt"])
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        data[data.index(archive.read("archive/.data/serialization_id"))] ^= 1
    ckpt("verify", file_of(data), status=1)


def test_files_saved_without_crcs_are_read(file_of):
    torch.serialization.set_crc32_options(False)
    try:
        data = torch_file(TREE)
    finally:
        torch.serialization.set_crc32_options(True)
    assert as_pt(file_of(data)).stdout == as_pt(file_of(CHECKSUMMED["pt"])).stdout != b""


class Outside:
    def __reduce__(self):
        function, (storage, _, *rest) = torch.ones(4).__reduce_ex__(2)
        return function, (storage, 1, *rest)


SET_OF_LIST = b"cbuiltins\nset\nq\x00](" + b"N" * 10_000 + b"e\x85q\x01"


@pytest.mark.parametrize(
    ("data", "words"),
    [
        pytest.param(torch_file(torch.ones(1).expand(2**50)), "broadcast", id="petabytes"),
        pytest.param(torch_file(Outside()), "storage", id="view outside its storage"),
        pytest.param(b"\x80\x02)" + b"\x85" * 10**6 + b".", "nested", id="deep tuples"),
        pytest.param(b"\x80\x02" + b"]" * 10**5 + b"a" * (10**5 - 1) + b".", "nested", id="lists"),
        pytest.param(b"\x80\x02)" + b"2\x86" * 100 + b".", "multiply", id="doubling"),
        pytest.param(
            b"\x80\x02" + SET_OF_LIST + b"h\x00h\x01R" * 10**4 + b".", "copies", id="copy"
        ),
        pytest.param(b"\x80\x04\x8e" + b"\xff" * 8 + b".", "truncated", id="huge length"),
        pytest.param(b"\x80\x02(Nh\x05t.", "malformed", id="unknown memo slot"),
        pytest.param(b"\x80\x02NNNs.", "malformed", id="item of None"),
        pytest.param(b"\x80\x02cjoblib.numpy_pickle\nA\n\x00", "joblib", id="joblib"),
        pytest.param(b"(dp0\nVloss\np1\nF0.5\ns.", "protocol 0", id="text"),
    ],
)
def test_malformed_pickles_are_refused(ckpt, file_of, data, words):
    assert words in ckpt("inspect", file_of(data), status=2).stderr


def test_other_zip_files_are_refused(ckpt, file_of):
    def save(file):
        with zipfile.ZipFile(file, "w") as archive:
            archive.writestr("notes.txt", "text")

    assert "zip archive" in ckpt("inspect", file_of(written(save)), status=2).stderr

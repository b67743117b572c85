"""The files that an earlier libckpt wrote open, whole, in this one."""

import pickle

import pytest
import torch
from burn import records
from golden import values
from golden.outline import assert_as_outlined
from support.headers import split_file

import libckpt

OUTLINED = "features delta dtypes planes before after pieces recovered from-safetensors"


def test_every_file_is_intact_by_its_index_and_from_a_pipe(ckpt, v1):
    files = sorted(v1.glob("*.ckz"))
    assert ckpt("verify", *files).stdout.count(": ok") == len(files) > 0
    for file in files:
        if file.stem not in ("delta", "after"):  # A pipe has no base beside it.
            ckpt("verify", "-", input=file.read_bytes(), text=False)


@pytest.mark.parametrize("name", OUTLINED.split())
def test_a_file_holds_what_was_saved(v1, name):
    assert_as_outlined(libckpt.load(v1 / f"{name}.ckz"), v1, f"{name}.ckz")


def test_a_file_without_a_fragment_is_an_empty_map(v1):
    assert libckpt.load(v1 / "empty.ckz") == {}


def test_tied_tensors_stay_tied_and_equal_ones_apart(v1):
    tree = libckpt.load(v1 / "features.ckz")
    assert tree["model"]["a"].data_ptr() == tree["model"]["tied"].data_ptr()
    assert tree["others"]["noise"].data_ptr() != tree["others"]["copy"].data_ptr()


def test_pythons_values_come_back(v1):
    loaded, saved = libckpt.load(v1 / "values.ckz"), values.python_values()
    assert repr(loaded) == repr(saved)
    assert loaded["shared"][0] is loaded["shared"][1]
    assert loaded["loop"][0] is loaded["loop"]
    assert len({tensor.data_ptr() for tensor in loaded["tensors"]["tied"]}) == 1
    assert loaded["tensors"]["tagged"].tag == "x"
    assert loaded["state dict"]._metadata == saved["state dict"]._metadata


def test_dtypes_that_pytorch_lacks_come_back(ckpt, v1):
    ckpt("convert", v1 / "packed.ckz", "--to", "safetensors")
    header, data = split_file(v1 / "packed.safetensors")
    for name, (dtype, stored) in values.PACKED.items():
        assert (header[name]["dtype"], header[name]["shape"]) == (dtype, [8])
        assert data[slice(*header[name]["data_offsets"])] == stored


def test_converted_files_convert_back(ckpt, v1):
    for source, to in [("pt", "pt"), ("burn", "mpk"), ("safetensors", "safetensors")]:
        ckpt("convert", v1 / f"from-{source}.ckz", v1 / f"back.{to}")
    loaded, saved = torch.load(v1 / "back.pt", weights_only=False), values.pickled_values()
    assert repr(loaded["module"].state_dict()) == repr(saved["module"].state_dict())
    assert loaded.pop("storage").tolist() == saved.pop("storage").tolist()
    assert repr(loaded) == repr(pickle.loads(pickle.dumps(saved)))
    assert records.read(v1 / "back.mpk")["item"] == values.burn_record()["item"]
    assert split_file(v1 / "back.safetensors")[0]["__metadata__"] == {"by": "me"}


def test_a_recovered_file_still_says_what_it_lost(ckpt, v1):
    findings = ckpt.json("inspect", v1 / "recovered.ckz")["findings"]
    assert [(row["kind"], row["path"]) for row in findings] == [("lost", "lost")]


@pytest.mark.parametrize(
    "name", ["a.pt", "a.safetensors", "a.npz", "a.mpk", "a.json.gz", "a.bpk", "shards"]
)
def test_the_tree_that_another_format_carries_comes_back(v1, name):
    with libckpt.open(v1 / "exports" / name, framework="torch") as file:
        loaded = file.load()
        assert file.metadata["step"] == 3
    assert repr(loaded) == repr(values.carried_tree())
    assert loaded["model"]["a"].data_ptr() == loaded["model"]["b"].data_ptr()

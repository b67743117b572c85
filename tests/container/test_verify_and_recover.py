import numpy as np
import pytest
import torch
from support.trees import assert_same_tree

import libckpt


@pytest.fixture
def weights():
    torch.manual_seed(0)
    return {name: torch.randn(50_000) for name in ("first", "second", "third")}


@pytest.fixture
def saved(ckpt, tmp_path, weights):
    torch.save(weights, tmp_path / "a.pt")
    ckpt("convert", tmp_path / "a.pt", "--to", "ckz")
    return tmp_path / "a.ckz"


def damage_the_middle(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def test_verify_checks_every_file_and_names_the_damaged_tensor(ckpt, saved):
    damage_the_middle(saved)
    result = ckpt("verify", saved, saved.with_suffix(".pt"), status=1)
    assert "a.ckz: DAMAGED" in result.stdout
    assert "a.pt: ok (pt, 3 tensors)" in result.stdout
    assert "a.ckz: second: its data is damaged" in result.stderr


def test_verify_and_recover_take_a_checkpoint_of_a_run(ckpt, saved, tmp_path):
    damage_the_middle(saved.rename(tmp_path / "step-7.ckz"))
    assert "step-7.ckz: DAMAGED" in ckpt("verify", f"{tmp_path}@7", status=1).stdout
    assert "lost second" in ckpt("recover", f"{tmp_path}@7", tmp_path / "b.ckz", status=1).stdout


def test_verify_tells_a_missing_file_from_a_damaged_one(ckpt, tmp_path):
    assert "No such file" in ckpt("verify", tmp_path / "absent.ckz", status=2).stderr


def test_verify_says_when_a_format_has_no_checksums(ckpt, saved):
    ckpt("convert", saved, "--to", "safetensors")
    assert "no checksums" in ckpt("verify", saved.with_suffix(".safetensors")).stdout


def test_a_pipe_is_verified_without_a_temporary_file(ckpt, tmp_path, monkeypatch):
    torch.save(torch.randn(3_000_000), tmp_path / "large.pt")
    data = ckpt("convert", tmp_path / "large.pt", "-", "--to", "ckz", text=False).stdout
    monkeypatch.setenv("TMPDIR", str(tmp_path / "absent"))
    assert b"ok" in ckpt("verify", "-", input=data, text=False).stdout
    assert b"truncated" in ckpt("verify", "-", input=data[:-1], text=False, status=1).stderr


def test_recover_saves_the_intact_tensors_and_lists_the_rest(ckpt, saved, weights, tmp_path):
    damage_the_middle(saved)
    report = ckpt("recover", saved, tmp_path / "rest.pt", status=1).stdout
    assert report.splitlines()[0] == "lost second"
    del weights["second"]
    assert_same_tree(torch.load(tmp_path / "rest.pt"), weights)


def quantized(values):
    zeros = torch.zeros(len(values), dtype=torch.long)
    return torch.quantize_per_channel(values, values.abs().double(), zeros, 0, torch.qint8)


MADE_OF_PARTS = {
    "sparse": lambda values: values.to_sparse(),
    "sparse parameter": lambda values: torch.nn.Parameter(values.to_sparse()),
    "quantized": quantized,
    "text": lambda values: np.array([str(value) for value in values.tolist()]),
}


@pytest.mark.parametrize("kind", MADE_OF_PARTS)
def test_a_tensor_that_lost_a_part_goes_whole_so_that_the_rest_loads(ckpt, tmp_path, weights, kind):
    whole, rest = tmp_path / "a.ckz", tmp_path / "rest.ckz"
    made = MADE_OF_PARTS[kind](weights["first"])
    libckpt.save({"made": made, "list": [made, 1], "kept": torch.arange(3)}, whole)
    damage_the_middle(whole)
    report = ckpt("recover", whole, rest, status=1).stdout
    assert report.splitlines()[:-1] == ["lost made", "lost list/0"]
    assert_same_tree(libckpt.load(rest), {"list": [None, 1], "kept": torch.arange(3)})


def test_a_tensor_is_recovered_without_a_damaged_one_that_hangs_on_it(ckpt, tmp_path, weights):
    weight = torch.nn.Parameter(torch.ones(3))
    weight.main_grad = weights["first"]
    libckpt.save({"weight": weight}, tmp_path / "a.ckz")
    damage_the_middle(tmp_path / "a.ckz")
    ckpt("recover", tmp_path / "a.ckz", tmp_path / "rest.ckz", status=1)
    assert_same_tree(libckpt.load(tmp_path / "rest.ckz"), {"weight": weight})


def test_inspect_tells_what_was_lost_in_recovery(ckpt, tmp_path, weights):
    torch.save(
        {"model": weights, "optimizer": {"state": {}, "param_groups": []}}, tmp_path / "a.pt"
    )
    whole, rest = tmp_path / "a.ckz", tmp_path / "rest.ckz"
    ckpt("convert", tmp_path / "a.pt", whole)
    assert ckpt.json("inspect", whole)["can_resume"]
    damage_the_middle(whole)
    ckpt("recover", whole, rest, status=1)
    shown = ckpt.json("inspect", rest)
    assert not shown["can_resume"]
    assert [(row["kind"], row["path"]) for row in shown["findings"]] == [("lost", "model/second")]
    assert "can resume" not in ckpt("inspect", rest).stdout


def test_recover_loses_nothing_when_only_the_end_is_gone(ckpt, saved, tmp_path):
    whole = saved.read_bytes()
    saved.write_bytes(whole[:-50])
    assert "ckpt recover" in ckpt("inspect", saved, status=2).stderr
    ckpt("recover", saved, tmp_path / "b.ckz")
    assert (tmp_path / "b.ckz").read_bytes() == whole


def test_recover_goes_on_past_a_piece_whose_tree_is_lost_twice(ckpt, tmp_path, weights):
    with libckpt.Writer(tmp_path / "a.ckz") as writer:
        for name, tensor in weights.items():
            writer.add(name, tensor)
    data = (tmp_path / "a.ckz").read_bytes()
    without_index = data[: data.rindex(b"\xccKZRI")]
    (tmp_path / "a.ckz").write_bytes(without_index.replace(b"second", b"secant"))
    assert ckpt("recover", tmp_path / "a.ckz", tmp_path / "b.ckz", status=1).stdout
    del weights["second"]
    assert_same_tree(libckpt.load(tmp_path / "b.ckz"), weights)


def test_recover_never_overwrites_and_reads_only_ckz(ckpt, saved, tmp_path):
    assert "already exists" in ckpt("recover", saved, saved, status=2).stderr
    refusal = ckpt("recover", saved.with_suffix(".pt"), tmp_path / "b.ckz", status=2).stderr
    assert "not a ckz file" in refusal


@pytest.mark.parametrize("by_name", [True, False])
def test_what_is_recovered_from_a_private_file_is_private(ckpt, saved, tmp_path, by_name):
    saved.chmod(0o600)
    with saved.open("rb") as file:
        ckpt("recover", saved if by_name else "-", tmp_path / "b.ckz", stdin=file, umask=0o022)
    assert (tmp_path / "b.ckz").stat().st_mode & 0o777 == 0o600

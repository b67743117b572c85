"""Names inside files stay in their directory; odd paths and Windows text work."""

import codecs
import json

import pytest
from limits import crafted
from support.runs import names, removed, save, write

import libckpt

ODD = "my run [é]*? {a,b} 模型"


def as_windows_writes(path):
    path.write_bytes(codecs.BOM_UTF8 + path.read_bytes().replace(b"\n", b"\r\n"))


@pytest.mark.parametrize("name", ["../a.ckz", "{}/a.ckz", "..", "inner/../../a.ckz", "a.ckz\0"])
def test_bases_and_shards_stay_in_their_directory(ckpt, tmp_path, name):
    name = name.format(tmp_path)
    (tmp_path / "run/inner").mkdir(parents=True)
    for directory in (tmp_path, tmp_path / "run"):
        (directory / "a.ckz").write_bytes(crafted.ckz())
    derived, index = tmp_path / "run/b.ckz", tmp_path / "run/model.safetensors.index.json"
    derived.write_bytes(crafted.ckz(base=name))
    index.write_text(json.dumps({"weight_map": {"w": name}}))
    chunk = {"file": name, "key": "a"}
    libckpt.save({"a": {"chunks": [chunk]}}, tmp_path / "run/inner/.metadata")
    assert "outside it" in ckpt("inspect", tmp_path / "run/inner", status=2).stderr
    assert "not a file name" in ckpt("inspect", derived, status=2).stderr
    assert "outside its directory" in ckpt("inspect", index, status=2).stderr


@pytest.mark.parametrize("pointer", ["latest", "last_checkpoint", "best.txt"])
@pytest.mark.parametrize("target", ["../model_9.pth", "{}/model_9.pth"])
def test_pointers_stay_in_their_directory(ckpt, tmp_path, pointer, target):
    save(tmp_path, "model_9.pth", "run/model_1.pth", "run/model_2.pth")
    write(tmp_path / "run", {pointer: target.format(tmp_path)})
    assert "model_9" not in ckpt("inspect", f"{tmp_path}/run@latest").stdout
    ckpt("gc", tmp_path / "run", "--keep", 1)
    assert names(tmp_path) == {"model_9.pth", "run"}


def test_a_pointer_from_windows_is_followed(ckpt, tmp_path):
    save(tmp_path, "model_1.pth", "model_2.pth", "model_3.pth")
    write(tmp_path, {"best.txt": "model_1.pth\n"})
    as_windows_writes(tmp_path / "best.txt")
    assert removed(ckpt.json("gc", tmp_path, "--keep", 1)) == {"model_2.pth"}


def test_json_from_windows_is_read(ckpt, tmp_path):
    save(tmp_path, "a.pt")
    for step in (1, 2, 3):
        directory = tmp_path / f"run/checkpoint-{step}"
        state = {"global_step": step, "best_model_checkpoint": "run/checkpoint-1"}
        write(directory, {"trainer_state.json": json.dumps(state, indent=2)})
        ckpt("convert", tmp_path / "a.pt", f"{directory}/", "--max-shard-size", "300B")
        assert len(list(directory.glob("*.json"))) == 2
        for file in directory.glob("*.json"):
            as_windows_writes(file)
    ckpt("verify", directory)
    assert removed(ckpt.json("gc", tmp_path / "run", "--keep", 1)) == {"checkpoint-2"}


def test_a_burn_record_from_windows_is_read(ckpt, tmp_path):
    save(tmp_path, "a.pt")
    record = tmp_path / "a.json"
    ckpt("convert", tmp_path / "a.pt", record)
    record.write_text(json.dumps(json.loads(record.read_text()), indent=2))
    as_windows_writes(record)
    ckpt("diff", tmp_path / "a.pt", record)


def test_every_command_takes_odd_paths(ckpt, tmp_path):
    run = tmp_path / ODD
    first, second, third = (f"{ODD} epoch-{number}.pt" for number in (1, 2, 3))
    save(run, first, second, third)
    base, derived, shards = (tmp_path / f"{ODD}{end}" for end in (".ckz", "-derived.ckz", "-hub"))
    ckpt("convert", f"{run}@latest", base)
    ckpt("convert", run / first, derived, "--base", base)
    ckpt("convert", derived, f"{shards}/", "--max-shard-size", "300B")
    ckpt("verify", base, derived, shards)
    ckpt("diff", shards, run / first)
    ckpt("recover", derived, tmp_path / f"{ODD}-recovered.ckz")
    assert ODD in ckpt("inspect", run).stdout
    ckpt("pin", run / first)
    assert removed(ckpt.json("gc", run, "--keep", 1)) == {second}
    assert {first, second, third} & names(run) == {first, third}

"""Sharded models and Trainer directories, against the real transformers."""

import json
import os
import shutil

import pytest
import torch
import torch.distributed.checkpoint
import transformers
from safetensors.torch import load_file, save_file
from support.trees import assert_same_tree

INDEX = "model.safetensors.index.json"


def make_model():
    torch.manual_seed(0)
    config = transformers.GPT2Config(
        n_layer=2, n_embd=16, n_head=2, n_positions=8, vocab_size=64, bos_token_id=0, eos_token_id=0
    )
    return transformers.GPT2LMHeadModel(config)


@pytest.fixture(scope="module")
def model():
    return make_model()


@pytest.fixture
def sharded(model, tmp_path):
    model.save_pretrained(tmp_path / "sharded", max_shard_size="10KB")
    return tmp_path / "sharded"


def shards_of(directory):
    return sorted(directory.glob("model-*"))


def load(ckpt, source, tmp_path):
    ckpt("convert", source, tmp_path / "loaded.pt", "--force")
    return torch.load(tmp_path / "loaded.pt", weights_only=False)


def load_shards(directory):
    return {key: value for path in shards_of(directory) for key, value in load_file(path).items()}


@pytest.mark.parametrize(("size", "is_split"), [("10KB", True), ("1GiB", False)])
def test_transformers_loads_what_we_write(ckpt, model, tmp_path, size, is_split):
    torch.save({"model": model.state_dict(), "step": 1}, tmp_path / "a.pt")
    out = tmp_path / "out"
    ckpt("convert", tmp_path / "a.pt", out, "--select", "model", "--max-shard-size", size)
    assert (out / INDEX).exists() == is_split
    assert_same_tree(load(ckpt, out, tmp_path), model.state_dict())
    for shard in shards_of(out):
        assert sum(tensor.nbytes for tensor in load_file(shard).values()) <= 10_000

    model.config.save_pretrained(out)
    loaded, report = transformers.GPT2LMHeadModel.from_pretrained(out, output_loading_info=True)
    assert not any(report.values())
    assert loaded.lm_head.weight is loaded.transformer.wte.weight
    assert_same_tree(loaded.state_dict(), model.state_dict())


def test_any_tree_comes_back_from_shards(ckpt, training_state, tmp_path):
    torch.save(training_state, tmp_path / "a.pt")
    ckpt("convert", tmp_path / "a.pt", "--to", "safetensors", "--max-shard-size", "300")
    assert_same_tree(load(ckpt, tmp_path / "a.safetensors.index.json", tmp_path), training_state)


def test_force_leaves_no_stale_file_for_transformers_to_prefer(ckpt, sharded, tmp_path):
    save_file({"a": torch.ones(2), "b": torch.ones(2)}, tmp_path / "new.safetensors")
    convert = ["convert", tmp_path / "new.safetensors", sharded, "--max-shard-size"]
    assert "--force" in ckpt(*convert, 8, status=2).stderr
    two = ["model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors", INDEX]
    for size, names in ((8, two), (8, two), (16, ["model.safetensors"]), (8, two)):
        ckpt(*convert, size, "--force")
        assert sorted(os.listdir(sharded)) == ["config.json", "generation_config.json", *names]


def test_a_failure_in_the_last_shard_keeps_the_old_model(ckpt, sharded, tmp_path):
    before = {path: path.read_bytes() for path in sharded.iterdir()}
    save_file({"a": torch.ones(2), "b": torch.full([2], 1e9)}, tmp_path / "new.safetensors")
    options = ["--max-shard-size", 4, "--dtype", "float16", "--force"]
    error = ckpt("convert", tmp_path / "new.safetensors", sharded, *options, status=2).stderr
    assert "b: the value" in error
    assert {path: path.read_bytes() for path in sharded.iterdir()} == before


def test_no_shard_of_the_source_is_replaced(ckpt, sharded):
    for arguments in ([shards_of(sharded)[1]], [sharded, "--max-shard-size", "1MB"]):
        assert "is the source" in ckpt("convert", sharded, *arguments, "-f", status=2).stderr


def test_reads_shards_by_directory_index_or_hub_cache(ckpt, sharded, tmp_path):
    (tmp_path / "snapshot").mkdir()
    (tmp_path / "blobs").mkdir()
    for number, path in enumerate(sharded.iterdir()):
        shutil.copy(path, tmp_path / f"blobs/{number}")
        (tmp_path / "snapshot" / path.name).symlink_to(f"../blobs/{number}")
    for source in (sharded, sharded / INDEX, tmp_path / "snapshot", tmp_path / "snapshot" / INDEX):
        assert_same_tree(load(ckpt, source, tmp_path), load_shards(sharded))


def test_reads_bin_shards(ckpt, tmp_path):
    state, weight_map = {"a": torch.ones(2), "b": torch.zeros(3)}, {}
    (tmp_path / "model").mkdir()
    for number, name in enumerate(state, 1):
        weight_map[name] = f"pytorch_model-{number:05}-of-00002.bin"
        torch.save({name: state[name]}, tmp_path / "model" / weight_map[name])
    index = {"metadata": {"total_size": 20}, "weight_map": weight_map}
    (tmp_path / "model/pytorch_model.bin.index.json").write_text(json.dumps(index))
    assert_same_tree(load(ckpt, tmp_path / "model", tmp_path), state)


def point_index_at(directory, name):
    index = json.loads((directory / INDEX).read_text())
    index["weight_map"]["extra"] = name
    (directory / INDEX).write_text(json.dumps(index))


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda path: shards_of(path)[1].unlink(), "is missing"),
        (lambda path: os.truncate(shards_of(path)[1], 2000), "truncated"),
        (lambda path: (path / INDEX).unlink(), "no index"),
        (lambda path: os.truncate(path / INDEX, 200), "JSON"),
        (lambda path: point_index_at(path, shards_of(path)[0].name), "extra: is not in"),
        (lambda path: point_index_at(path, "../a.safetensors"), "outside its directory"),
        (lambda path: point_index_at(path, INDEX), "opens only by its path"),
    ],
)
def test_an_incomplete_model_is_an_error(ckpt, sharded, damage, cause):
    damage(sharded)
    assert cause in ckpt("convert", sharded, "--to", "ckz", status=2).stderr


def test_a_trainer_directory_is_one_tree(ckpt, tmp_path):
    tokens = torch.arange(8)
    arguments = transformers.TrainingArguments(
        tmp_path / "run", max_steps=2, save_steps=2, use_cpu=True, report_to=[]
    )
    data = [{"input_ids": tokens, "labels": tokens}] * 4
    transformers.Trainer(make_model(), arguments, train_dataset=data).train()
    saved = tmp_path / "run/checkpoint-2"

    tree = load(ckpt, saved, tmp_path)
    assert set(tree) == {path.stem for path in saved.iterdir()}
    assert_same_tree(tree["model"], load_file(saved / "model.safetensors"))
    for name in ("optimizer.pt", "scheduler.pt", "rng_state.pth"):
        assert_same_tree(tree[name.split(".")[0]], torch.load(saved / name, weights_only=False))
    assert tree["trainer_state"] == json.loads((saved / "trainer_state.json").read_text())
    assert tree["training_args"].max_steps == 2

    ckpt("convert", tmp_path / "run@latest", tmp_path / "weights.safetensors", "--weights", "raw")
    assert_same_tree(load_file(tmp_path / "weights.safetensors"), tree["model"])
    assert "name a checkpoint" in ckpt("convert", tmp_path / "run", "--to", "ckz", status=2).stderr


def test_state_in_a_trainer_directorys_folders_is_not_dropped(ckpt, tmp_path):
    saved, state = tmp_path / "checkpoint-2", {"w": torch.ones(2)}
    (saved / "global_step2").mkdir(parents=True)
    (saved / "trainer_state.json").write_text('{"global_step": 2, "best_metric": Infinity}')
    torch.save(state, saved / "global_step2/rank_0.pt")
    torch.distributed.checkpoint.save(state, checkpoint_id=saved / "optimizer_0", no_dist=True)
    expected = {
        "trainer_state": {"global_step": 2, "best_metric": float("inf")},
        "global_step2": {"rank_0": state},
        "optimizer_0": state,
    }
    assert_same_tree(load(ckpt, saved, tmp_path), expected)

"""--select, --exclude, --weights, --dtype, --strip-prefix and --rename."""

import argparse

import pytest
import torch
from safetensors.torch import load_file
from support.trees import assert_same_tree
from torch.optim.swa_utils import AveragedModel

A, B, C = torch.ones(2), torch.zeros(3), torch.arange(4.0)
TREE = {"model": {"fc.weight": A, "fc.bias": B}, "list": [A, B, C], 0: {"a[1]": C}, "step": 3}


def network(seed):
    torch.manual_seed(seed)
    return torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.BatchNorm1d(2))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--select model", TREE["model"]),
        ("--select mod*", TREE["model"]),
        ("--select model/ --exclude *.bias", {"fc.weight": A}),
        ("--select model/fc.bias", {"fc.bias": B}),
        ("--select */fc.w*", {"model": {"fc.weight": A}}),
        ("--select step --select model", {"model": TREE["model"], "step": 3}),
        ("--select list --exclude list/2", [A, B]),
        ("--select list --exclude list/[01]", {2: C}),
        ("--select 0/a[1]", {"a[1]": C}),
        ("--exclude model --exclude list", {0: TREE[0], "step": 3}),
    ],
)
def test_selection(through, options, expected):
    assert_same_tree(through(TREE, *options.split()), expected)


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ("--select modle", 'did you mean "model"'),
        ("--exclude fc.bias", 'did you mean "model/fc.bias"'),
        ("--select model/fc", 'did you mean "model/fc.*"'),
        ("--select optimizer", "holds model, list, 0, step"),
        ("--select model --exclude model", "nothing is left"),
        ("--weights ema", "no averaged weights"),
        ("--strip-prefix module.", "no key starts with"),
        ("--rename f=g", "whole dotted segments"),
        ("--rename bias=weight", "would both be called 'fc.weight'"),
    ],
)
def test_an_edit_that_misses_is_an_error(through, options, advice):
    assert advice in through(TREE, *options.split(), status=2)


def test_a_cycle_does_not_bring_back_what_was_left_out(through):
    tree = {"secret": "key", "part": argparse.Namespace(secret="key", weight=A)}
    tree["part"].parent, tree["part"].itself = tree, tree["part"]
    part = through(tree, "--select", "part", "--exclude", "part/secret")
    assert list(vars(part)) == ["weight", "parent", "itself"]
    assert part.parent is None
    assert part.itself is part


def test_weights_from_an_averaged_model(through):
    raw, average = network(0), network(1)
    tree = {"model": raw.state_dict(), "ema": AveragedModel(average).state_dict(), "step": 1}
    assert_same_tree(through(tree, "--weights", "raw"), raw.state_dict())
    assert_same_tree(through(tree, "--weights", "ema"), average.state_dict())


def test_weights_from_an_average_inside_the_model(through):
    both = torch.nn.ModuleDict({"net": network(0), "ema": AveragedModel(network(1))})
    tree = {"state_dict": both.state_dict(), "epoch": 1}
    raw = {f"net.{key}": value for key, value in both.net.state_dict().items()}
    assert_same_tree(dict(through(tree, "--weights", "raw")), raw)
    assert_same_tree(through(tree, "--weights", "ema"), dict(network(1).state_dict()))


def test_weights_from_a_pickled_module(through):
    average = network(1)
    average.register_buffer("cache", C, persistent=False)
    weights = through({"model": None, "ema": average, "epoch": 1}, "--weights", "ema")
    assert_same_tree(weights, dict(average.state_dict()))


def test_weights_does_not_choose_between_two_models(through):
    tree = {"generator": network(0).state_dict(), "critic": network(1).state_dict(), "step": 1}
    assert "both generator and critic" in through(tree, "--weights", "raw", status=2)


def test_weights_from_lightning(ckpt, tmp_path):
    import lightning

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = network(0)

        def training_step(self, batch):
            return (self.net(batch) - 1).square().mean()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.1)

    averaging = lightning.pytorch.callbacks.WeightAveraging()
    trainer = lightning.Trainer(
        max_epochs=1, callbacks=[averaging], default_root_dir=tmp_path, accelerator="cpu"
    )
    trainer.fit(Model(), torch.utils.data.DataLoader(torch.randn(12, 2), batch_size=4))
    path = trainer.checkpoint_callback.best_model_path
    stored = torch.load(path)
    assert not stored["state_dict"]["net.0.bias"].equal(stored["current_model_state"]["net.0.bias"])
    for which, key in (("raw", "current_model_state"), ("ema", "state_dict")):
        ckpt("convert", path, tmp_path / f"{which}.safetensors", "--weights", which)
        weights = load_file(tmp_path / f"{which}.safetensors")
        assert_same_tree(dict(sorted(weights.items())), dict(sorted(stored[key].items())))


def test_prefixes_come_off_in_any_order_and_from_the_versions(through):
    wrapped = torch.nn.ModuleDict({"_orig_mod": torch.nn.ModuleDict({"module": network(0)})})
    tree = {"model": wrapped.state_dict(), "config": {"module.size": 2}}
    result = through(tree, "--strip-prefix", "module", "--strip-prefix", "_orig_mod.")
    assert_same_tree(result, {"model": network(0).state_dict(), "config": tree["config"]})


@pytest.mark.parametrize(
    ("rules", "keys"),
    [
        (["fc=head"], ["a.head.w", "a.fc2.w", "b"]),
        (["a.fc.=x.", "w=weight"], ["x.weight", "a.fc2.weight", "b"]),
        (["fc=fc2", "fc2=fc"], ["a.fc2.w", "a.fc.w", "b"]),
        (["a="], ["fc.w", "fc2.w", "b"]),
        (["=net"], ["net.a.fc.w", "net.a.fc2.w", "net.b"]),
    ],
)
def test_rename(through, rules, keys):
    result = through({"a.fc.w": A, "a.fc2.w": B, "b": C}, *(f"--rename={rule}" for rule in rules))
    assert_same_tree(result, dict(zip(keys, [A, B, C], strict=True)))


def test_dtype_casts_weights_and_keeps_their_ties(through, training_state):
    result = through(training_state, "--dtype", "bf16")
    model = training_state["model"].copy()
    model._metadata = training_state["model"]._metadata
    model.update({key: value.bfloat16() for key, value in model.items() if value.dim() > 0})
    assert_same_tree(result, {**training_state, "model": model})
    assert result["model"]["0.weight"].data_ptr() == result["model"]["2.weight"].data_ptr()


def test_dtype_casts_selected_moments_but_counters_only_by_name(through, training_state):
    state = through(training_state, "--dtype", "float16", "--select", "optimizer")["state"][0]
    assert (state["exp_avg"].dtype, state["step"].dtype) == (torch.float16, torch.float32)
    named = through(training_state, "--dtype", "float16", "--select", "optimizer/*/step")
    assert named["optimizer"]["state"][0]["step"].dtype == torch.float16
    assert "--select" in through(training_state["optimizer"], "--dtype", "float16", status=2)


def test_dtype_casts_an_average_but_not_its_settings(through):
    average = {"rate": torch.tensor(0.9999), "shadow": {"w": A, "decay": torch.tensor(0.9999)}}
    result = through({"model": {"w": B}, "ema": average}, "--dtype", "bfloat16")
    average["shadow"]["w"] = A.bfloat16()
    assert_same_tree(result, {"model": {"w": B.bfloat16()}, "ema": average})


SMALL_FLOATS = [torch.bfloat16, torch.float16, torch.float8_e4m3fn, torch.float8_e4m3fnuz]
SMALL_FLOATS += [torch.float8_e5m2, torch.float8_e5m2fnuz]


def every_value(dtype):
    codes = torch.arange(256**dtype.itemsize)
    return codes.to(torch.uint8 if dtype.itemsize == 1 else torch.uint16).view(dtype)


@pytest.mark.parametrize("dtype", [*SMALL_FLOATS, torch.float32, torch.float64], ids=str)
def test_dtype_rounds_as_pytorch_does(through, dtype):
    torch.manual_seed(0)
    sources = {str(small): every_value(small) for small in SMALL_FLOATS}
    grid = every_value(dtype if dtype in SMALL_FLOATS else torch.float16).double().sort().values
    ties = ((grid[1:] + grid[:-1]) / 2).float()
    sources["ties"] = torch.cat([ties, ties.nextafter(ties * 2), ties.nextafter(ties * 0)])
    sources["past ties"] = ties.double() * (1 + 2**-40)
    sources["floats"] = torch.randint(1 << 32, [100_003]).to(torch.uint32).view(torch.float32)
    sources["doubles"] = torch.randn(1001, dtype=torch.float64)
    for name, values in sources.items():
        wide = values.double()
        fits = (wide.abs() <= torch.finfo(dtype).max) | wide.isnan()
        fits |= wide.isinf() & values.to(dtype).double().isinf()
        sources[name] = values[fits]
    result = through(sources, "--dtype", str(dtype).removeprefix("torch."))
    for name, values in sources.items():
        # The bits of PyTorch's NaN depend on the processor.
        is_nan = values.double().isnan()
        assert result[name].double().isnan().equal(is_nan), name
        assert_same_tree(result[name][~is_nan], values.to(dtype)[~is_nan], name)


@pytest.mark.parametrize(
    ("dtype", "largest", "too_large"),
    [
        ("float16", 65519.0, 65520.0),
        ("bfloat16", 3.39e38, 3.4e38),
        ("float32", 3.4e38, 3.5e38),
        ("float8_e4m3fn", 464.0, 465.0),
        ("float8_e4m3fn", 448.0, float("inf")),
        ("float8_e5m2fnuz", 61439.0, 61440.0),
    ],
)
def test_overflow_is_an_error(through, dtype, largest, too_large):
    weight = torch.zeros(5000, dtype=torch.float64)
    weight[4321] = -largest
    assert through({"w": weight}, "--dtype", dtype)["w"].double().isfinite().all()
    weight[4321] = -too_large
    error = through({"model": {"fc.weight": weight}}, "--dtype", dtype, status=2)
    assert f"model/fc.weight: the value {-too_large:g} overflows {dtype}" in error

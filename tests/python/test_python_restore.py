"""load_into, on PyTorch's own modules, optimizers and schedulers."""

import copy
import io

import numpy as np
import pytest
import torch
from support.trees import assert_same_tree
from torch.optim import lr_scheduler as schedulers

import libckpt
from libckpt import _torch


def saved(state):
    file = io.BytesIO()
    libckpt.save(state, file)
    return io.BytesIO(file.getvalue())


def network():
    return torch.nn.Sequential(torch.nn.Linear(3, 4, bias=False), torch.nn.Linear(4, 2, bias=False))


def step(model, optimizer):
    def loss():
        optimizer.zero_grad()
        value = model(torch.ones(3, dtype=model[0].weight.dtype)).square().sum()
        value.backward()
        if isinstance(optimizer, torch.optim.SparseAdam):
            for parameter in model.parameters():
                parameter.grad = parameter.grad.to_sparse()
        return value

    optimizer.step(loss)


WRAPPERS = [lambda m: m, torch.nn.DataParallel, lambda m: torch.compile(m, backend="eager")]


@pytest.mark.parametrize("stored_in", WRAPPERS)
@pytest.mark.parametrize("live_in", WRAPPERS)
def test_wrappers_on_either_side(stored_in, live_in):
    source, target = network(), network()
    address = target[0].weight.data_ptr()
    libckpt.load_into(live_in(target), saved(stored_in(source).state_dict()))
    assert_same_tree(target.state_dict(), source.state_dict())
    assert target[0].weight.data_ptr() == address


def test_a_stored_tensor_without_a_destination_changes_nothing():
    source, target = network(), network()
    before = copy.deepcopy(target.state_dict())
    state = {"model": source.state_dict(), "extra": torch.ones(2)}
    with pytest.raises(ValueError, match="unexpected extra"):
        libckpt.load_into({"model": target}, saved(state))
    assert_same_tree(target.state_dict(), before)
    assert libckpt.load_into({"model": target}, saved(state), strict=False).unexpected == ["extra"]
    libckpt.load_into(network(), saved(state), select="model")


def test_old_weights_without_a_count_of_batches_load_as_in_pytorch():
    source, target = torch.nn.BatchNorm1d(2), torch.nn.BatchNorm1d(2)
    source(torch.randn(3, 2))
    old = {key: value for key, value in source.state_dict().items() if value.ndim}
    with pytest.warns(UserWarning, match="no num_batches_tracked is stored"):
        libckpt.load_into(target, saved(old))
    assert target.running_mean.equal(source.running_mean)


@pytest.mark.filterwarnings("ignore:.*weight_norm.*:FutureWarning")
def test_the_first_weight_norm_loads_into_its_parametrization_as_in_pytorch():
    def make(*norms):
        return torch.nn.Sequential(*(norm(torch.nn.Linear(3, 3)) for norm in norms))

    old, new = torch.nn.utils.weight_norm, torch.nn.utils.parametrizations.weight_norm
    source, target, expected = make(old, old), make(new, old), make(new, old)
    expected.load_state_dict(source.state_dict())
    libckpt.load_into(target, saved(source.state_dict()))
    assert_same_tree(target.state_dict(), expected.state_dict())


def test_containers_are_updated_in_place():
    strided, array, counters = torch.zeros(3, 2).t(), np.zeros(2), {"epoch": 0}
    target = {"t": (strided,), "a": [array], "counters": counters}
    state = {"t": (torch.randn(2, 3),), "a": [np.ones(2)], "counters": {"epoch": 4}}
    libckpt.load_into(target, saved(state))
    assert_same_tree({"t": (strided,), "a": [array], "counters": counters}, state)
    parameter = torch.nn.Parameter(torch.zeros(2, dtype=torch.bfloat16))
    with pytest.raises(ValueError, match="lose precision"):
        libckpt.load_into(parameter, saved(torch.ones(2)))
    libckpt.load_into(parameter, saved(torch.ones(2)), cast=True)
    assert parameter.tolist() == [1, 1]


OPTIMIZERS = [
    kind
    for kind in vars(torch.optim).values()
    if isinstance(kind, type) and torch.optim.Optimizer in kind.__mro__[1:]
]


@pytest.mark.parametrize("kind", OPTIMIZERS)
def test_every_optimizer_goes_on_with_the_same_bits(kind):
    models = network(), network()
    first, second = (kind(model.parameters(), lr=0.01) for model in models)
    for _ in range(2):
        step(models[0], first)
    assert_same_tree(libckpt.load(saved(first.state_dict())), first.state_dict())
    state = libckpt.state_of({"model": models[0], "optimizer": first})
    libckpt.load_into({"model": models[1], "optimizer": second}, saved(state))
    step(models[0], first)
    step(models[1], second)
    assert_same_tree(models[1].state_dict(), models[0].state_dict())


SCHEDULERS = {
    "LambdaLR": lambda o: (lambda epoch: 0.9**epoch,),
    "MultiplicativeLR": lambda o: (lambda epoch: 0.9,),
    "StepLR": lambda o: (2,),
    "MultiStepLR": lambda o: ([2, 4],),
    "ConstantLR": lambda o: (),
    "LinearLR": lambda o: (),
    "ExponentialLR": lambda o: (0.9,),
    "PolynomialLR": lambda o: (),
    "CosineAnnealingLR": lambda o: (10,),
    "CosineAnnealingWarmRestarts": lambda o: (2,),
    "CyclicLR": lambda o: (0.01, 0.1),
    "OneCycleLR": lambda o: (0.1, 10),
    "ReduceLROnPlateau": lambda o: ("min", 0.5, 1),
    "SequentialLR": lambda o: ([schedulers.LinearLR(o), schedulers.StepLR(o, 1)], [2]),
}


def scheduled(name):
    model = network()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    if name == "ChainedScheduler":
        scheduler = schedulers.ChainedScheduler([schedulers.StepLR(optimizer, 2)])
    elif name == "SWALR":
        scheduler = torch.optim.swa_utils.SWALR(optimizer, 0.01)
    else:
        scheduler = getattr(schedulers, name)(optimizer, *SCHEDULERS[name](optimizer))
    return {"model": model, "optimizer": optimizer, "scheduler": scheduler}


@pytest.mark.parametrize("name", [*SCHEDULERS, "ChainedScheduler", "SWALR"])
def test_every_scheduler(name):
    def advance(parts):
        parts["optimizer"].step()
        parts["scheduler"].step(*[1.0] * (name == "ReduceLROnPlateau"))
        return parts["optimizer"].param_groups[0]["lr"]

    first, second = scheduled(name), scheduled(name)
    for _ in range(3):
        advance(first)
    libckpt.load_into(second, saved(libckpt.state_of(first)))
    assert_same_tree(second["scheduler"].state_dict(), first["scheduler"].state_dict())
    assert [advance(second) for _ in range(3)] == [advance(first) for _ in range(3)]


def test_a_gradient_scaler():
    first, second = torch.amp.GradScaler("cpu", init_scale=8), torch.amp.GradScaler("cpu")
    libckpt.load_into(second, saved(first.state_dict()))
    assert second.get_scale() == 8


def test_optimizer_state_follows_names_and_keeps_its_dtype():
    source, target = network(), network().bfloat16()
    first = torch.optim.Adam(source.parameters())
    second = torch.optim.Adam(reversed(list(target.parameters())))
    step(source, first)
    state = libckpt.state_of({"model": source, "optimizer": first})
    libckpt.load_into({"model": target, "optimizer": second}, saved(state), cast=True)
    for ours, theirs in zip(target.parameters(), source.parameters(), strict=True):
        assert_same_tree(second.state[ours], first.state[theirs])


def test_tensors_on_a_device_are_copied_in_blocks(monkeypatch):
    """Sends the CPU's tensors down the path that any other device's take."""
    source, target = network(), network()
    first, second = (torch.optim.Adam(model.parameters()) for model in (source, target))
    step(source, first)
    big, received = torch.randn(700, 900).t(), torch.zeros(700, 1800)[:, ::2].t()
    monkeypatch.setattr(_torch, "is_on_host", lambda tensor: False)
    state = libckpt.state_of({"model": source, "optimizer": first, "big": big})
    libckpt.load_into({"model": target, "optimizer": second, "big": received}, saved(state))
    assert torch.equal(received, big)
    assert_same_tree(second.state_dict()["state"], first.state_dict()["state"])


def test_a_parts_own_error_is_the_cause():
    class Refusing:
        def state_dict(self):
            return {"a": 0}

        def load_state_dict(self, state):
            raise self.error

    part = Refusing()
    part.error = LookupError("no")
    with pytest.raises(ValueError, match="partly overwritten") as caught:
        libckpt.load_into(part, saved({"a": 1}))
    assert caught.value.__cause__ is part.error
    part.error = KeyboardInterrupt()
    with pytest.raises(KeyboardInterrupt):
        libckpt.load_into(part, saved({"a": 1}))


def test_a_model_without_memory_is_refused():
    with pytest.raises(ValueError, match="to_empty"):
        libckpt.load_into(network().to("meta"), saved(network().state_dict()))


def test_views_in_a_dict_are_filled_where_they_can_be(tmp_path):
    stored = {"same": torch.ones(3), "varied": torch.arange(3.0), "conj": torch.tensor([1 + 2j])}
    libckpt.save(stored, tmp_path / "a.ckz")
    same, varied = torch.zeros(1).expand(3), torch.zeros(1).expand(3)
    live = {"same": same, "varied": varied, "conj": torch.tensor([0j]).conj()}
    before = dict(live)
    libckpt.load_into(live, tmp_path / "a.ckz")
    assert all(live[key].equal(value) for key, value in stored.items())
    assert [key for key in live if live[key] is before[key]] == ["same", "conj"]

"""The EMA, with models whose state is more than plain weights."""

import pytest
import torch

import libckpt


@pytest.mark.parametrize("buffer", [torch.eye(2).to_sparse(), torch.ones(1).expand(3)])
def test_a_buffer_that_cannot_be_averaged_stays_the_models_own(buffer):
    model = torch.nn.Linear(2, 2)
    model.register_buffer("constant", buffer)
    ema = libckpt.EMA(model, 0.5)
    for value in (1, 3):
        torch.nn.init.constant_(model.bias, value)
        ema.update()
    with ema.swapped_in():
        assert model.bias.tolist() == [2, 2]
    assert (model.bias.tolist(), list(ema.weights)) == ([3, 3], ["weight", "bias"])


def test_weights_that_appear_or_grow_start_as_their_own_average():
    model = torch.nn.LazyLinear(2)
    model.register_buffer("cache", torch.zeros(1))
    ema = libckpt.EMA(model, 0.5)
    ema.update()
    model(torch.ones(3))
    model.cache = torch.ones(4)
    ema.update()
    torch.testing.assert_close(ema.weights, dict(model.state_dict()))
    with ema.swapped_in():
        model.register_buffer("late", torch.ones(1))
    assert model.late == 1

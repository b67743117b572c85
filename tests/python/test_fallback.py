"""A resume that falls back after reading part of a damaged checkpoint leaves nothing of it."""

import weakref

import pytest
import torch

import libckpt
from libckpt import _torch


def make_parts():
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.Linear(64, 64))
    optimizer = torch.optim.AdamW(model.parameters())
    return {"model": model, "optimizer": optimizer, "extra": torch.nn.Linear(8, 8)}


def train(parts):
    parts["model"](torch.ones(64)).sum().backward()
    parts["optimizer"].step()
    with torch.no_grad():
        parts["extra"].weight.add_(1)


@pytest.mark.filterwarnings("ignore:skipped a damaged")
@pytest.mark.parametrize("format_name", ["ckz", "pt"])
@pytest.mark.parametrize("strict", [True, False])
def test_optional_parts_and_lazy_optimizer_state_are_not_left_over(tmp_path, format_name, strict):
    parts = make_parts()
    older = {name: parts[name] for name in ("model", "optimizer")}
    with libckpt.Manager(tmp_path, older, format=format_name) as run:
        run.save(1)
    with libckpt.Manager(tmp_path, parts, format=format_name, optional=["extra"]) as run:
        run.resume()
        train(parts)
        newest = run.save(2).path
    data = bytearray(newest.read_bytes())
    data[len(data) // 2] ^= 1
    newest.write_bytes(data)

    target, untouched = make_parts(), make_parts()
    train(target)
    untouched["extra"].load_state_dict(target["extra"].state_dict())
    with libckpt.Manager(tmp_path, target, optional=["extra"]) as run:
        assert run.resume(strict=strict).step == 1
    assert not target["optimizer"].state_dict()["state"]
    for name in ("model", "extra"):
        expected = untouched[name].state_dict()
        torch.testing.assert_close(target[name].state_dict(), expected, rtol=0, atol=0)


@pytest.mark.filterwarnings("ignore:skipped a damaged")
def test_the_state_of_a_damaged_checkpoint_is_freed_before_the_next_is_read(tmp_path, monkeypatch):
    parts = make_parts()
    train(parts)
    with libckpt.Manager(tmp_path, parts) as run:
        run.save(1)
        newest = run.save(2).path
    data = bytearray(newest.read_bytes())
    data[len(data) // 2] ^= 1
    newest.write_bytes(data)

    made, most_alive, empty = [], 0, _torch.empty

    def counted(*arguments):
        nonlocal most_alive
        tensor, elements = empty(*arguments)
        made.append(weakref.ref(tensor))
        most_alive = max(most_alive, sum(reference() is not None for reference in made))
        return tensor, elements

    monkeypatch.setattr(_torch, "empty", counted)
    assert libckpt.Manager(tmp_path, make_parts()).resume().step == 1
    assert most_alive == len(made) / 2

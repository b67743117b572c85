"""A resume that falls back after reading part of a damaged checkpoint leaves nothing of it."""

import pytest
import torch

import libckpt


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

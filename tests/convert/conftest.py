import itertools

import pytest
import torch


@pytest.fixture
def through(ckpt, tmp_path):
    """Saves a tree with torch, converts it with some options, and loads the result with torch."""
    numbers = itertools.count()

    def convert(tree, *options, via=(), status=0):
        number = next(numbers)
        path = tmp_path / f"source{number}.pt"
        torch.save(tree, path)
        for step, extension in enumerate([*via, "pt"]):
            source, path = path, tmp_path / f"result{number}-{step}.{extension}"
            result = ckpt("convert", source, path, *(options if step == 0 else ()), status=status)
            if status != 0:
                assert not path.exists()
                return result.stderr
        return torch.load(path, weights_only=False)

    return convert


@pytest.fixture(scope="session")
def training_state():
    """Tied weights, buffers, AdamW's state and scalars. Do not change it."""
    torch.manual_seed(0)
    model = torch.nn.Sequential(
        torch.nn.Linear(8, 8), torch.nn.BatchNorm1d(8), torch.nn.Linear(8, 8)
    )
    model[2].weight = model[0].weight
    optimizer = torch.optim.AdamW(model.parameters())
    model(torch.randn(4, 8)).square().sum().backward()
    optimizer.step()
    return {
        "model": model.state_dict(),
        "optimizer": optimizer.state_dict(),
        "rng": torch.get_rng_state()[:16].clone(),
        "step": 1001,
        "loss": 0.25,
        "note": "é\n",
    }

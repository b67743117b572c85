import pytest
import torch


@pytest.fixture
def save(tmp_path):
    """Writes a tree with torch.save and gives its path."""

    def write(tree, name=None):
        path = tmp_path / (name or f"{len(list(tmp_path.iterdir()))}.pt")
        torch.save(tree, path)
        return path

    return write


@pytest.fixture
def training():
    """A hand-made checkpoint of a small trained network."""
    torch.manual_seed(0)
    blocks = torch.nn.Sequential(*(torch.nn.Linear(8, 8) for _ in range(12)))
    model = torch.nn.Sequential()
    for name, module in [("embed", torch.nn.Linear(4, 8)), ("blocks", blocks)]:
        model.add_module(name, module)
    model.add_module("norm", torch.nn.BatchNorm1d(8))
    average = torch.optim.swa_utils.AveragedModel(model)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 2)
    for _ in range(3):
        model(torch.randn(16, 4)).pow(3).sum().backward()
        optimizer.step()
        scheduler.step()
        average.update_parameters(model)
    return {
        "net": model.state_dict(),
        "ema": average.state_dict(),
        "opt": optimizer.state_dict(),
        "lr": scheduler.state_dict(),
        "rng_state": torch.get_rng_state(),
        "config": {"width": 8, "dropout": 0.1},
        "iteration": 3,
    }

import itertools

import pytest
import torch


@pytest.fixture
def converted(ckpt, tmp_path):
    """Converts a file through each of the given formats in turn, and gives the last one's path."""
    numbers = itertools.count()

    def convert(path, *formats, options=()):
        for name in formats:
            path, source = tmp_path / f"converted-{next(numbers)}.{name}", path
            ckpt("convert", source, path, *options)
        return path

    return convert


@pytest.fixture
def saved(tmp_path):
    numbers = itertools.count()

    def save(tree, **options):
        path = tmp_path / f"saved-{next(numbers)}.pt"
        torch.save(tree, path, **options)
        return path

    return save


@pytest.fixture
def rewritten(saved, converted):
    """What torch.load gives after torch.save and `ckpt convert`."""

    def rewrite(tree, weights_only=True, through=(), **options):
        path = converted(saved(tree, **options), *through, "pt")
        return torch.load(path, weights_only=weights_only, mmap=True)

    return rewrite

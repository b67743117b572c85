"""Comparing what PyTorch loads."""

import struct

import numpy as np
import torch


def tensor_bytes(tensor):
    """The elements in row-major order, for any dense dtype."""
    flat = tensor.detach().resolve_conj().resolve_neg().contiguous().reshape(-1)
    # A single element counts as contiguous whatever its stride.
    flat = flat.as_strided(flat.shape, (1,))
    return flat.view(torch.uint8).numpy().tobytes() if flat.numel() else b""


def assert_same_tree(actual, expected, path=""):
    """The same types, order and bits."""
    assert type(actual) is type(expected), path
    if isinstance(expected, torch.Tensor):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), path
        assert actual.requires_grad == expected.requires_grad, path
        assert tensor_bytes(actual) == tensor_bytes(expected), path
    elif isinstance(expected, np.ndarray | np.generic):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), path
        assert actual.tobytes() == expected.tobytes(), path
    elif isinstance(expected, dict):
        assert [(type(key), key) for key in actual] == [(type(key), key) for key in expected], path
        assert getattr(actual, "_metadata", None) == getattr(expected, "_metadata", None), path
        for key, value in expected.items():
            assert_same_tree(actual[key], value, f"{path}/{key}")
    elif isinstance(expected, list | tuple):
        assert len(actual) == len(expected), path
        for index, value in enumerate(expected):
            assert_same_tree(actual[index], value, f"{path}/{index}")
    elif isinstance(expected, float):
        assert struct.pack("d", actual) == struct.pack("d", expected), path
    else:
        assert actual == expected, path

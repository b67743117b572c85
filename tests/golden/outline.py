"""A line for each leaf of a tree, which tells any change to it."""

import hashlib

import torch
from support.trees import tensor_bytes


def outline(node, path=""):
    if isinstance(node, torch.Tensor):
        digest = hashlib.sha256(tensor_bytes(node)).hexdigest()[:16]
        return [f"{path} {node.dtype} {[*node.shape]} {digest}"]
    if isinstance(node, dict):
        return [line for key in node for line in outline(node[key], f"{path}/{key!r}")]
    return [f"{path} {hashlib.sha256(ascii(node).encode()).hexdigest()[:16]}"]


def assert_as_outlined(tree, directory, name):
    lines = (directory / "expected.txt").read_text().splitlines()
    assert outline(tree, name) == [line for line in lines if line.startswith(f"{name}/")]

"""The golden files use all that the format has, as a reader of the specification counts it."""

import re
from pathlib import Path

import pytest
import torch
from container import plain_reader
from container.features import FEATURES

import libckpt

V1 = Path(__file__).parent / "v1"
DOCS = Path(__file__).parents[2] / "docs"
DAMAGED = V1 / "eventful/checkpoint-4.ckz"


def each(what, *kinds):
    return {what.format(kind) for kind in kinds}


CONTAINER = {
    *each("must understand {}", 0, 1, 2, 3),
    *each("may ignore {}", 0, 1),
    *each("record {}", *"PTCIE", "P compressed", "T compressed", "I compressed"),
    *each("{} fragments", 0, 1, 2),
    *each("finiteness {}", 0, 1, 2),
    "keyed fragment",
}
NODES = {
    *each("row {}", *range(7)),
    *each("scalar {}", "NoneType", "bool", "int", "float", "str", "bytes"),
    *each("form {}", 0, 1, 2),
    *each("object with {}", "callable", "arguments", "keywords", "state", "items"),
    *("big integer", "map with a type", "row as a key", "shared row", "cycle"),
    *("tie", "tensor without data"),
}
CODINGS = {
    *FEATURES,
    *each("shifted by {}", *range(1, 8)),
    *each("float of {}", 1, 2, 4, 8),
    *each("sparse of {}", 2, 4, 8),  # The writer leaves single bytes to the tiers.
    *each("predictor {} from this file", 1, 2, 3, 4),
    *each("predictor {} from the base", 1, 2, 3, 4),
    *each("predictor {} in block 1", 1, 2, 3, 4),
    *each("predictor {} in block 2", 1, 2, 3, 4),
    *each("residuals of {}", "float8_e4m3fn", "float16", "float32", "float64"),
    *each("residuals of {}", "complex64", "int32"),
    *each("chain of {}", 1, 2, 3),
    "later reference",
}


@pytest.fixture(scope="module")
def used():
    plain_reader.used.clear()
    for path in {*V1.rglob("*.ckz"), *V1.rglob(".metadata")} - {DAMAGED}:
        file = plain_reader.File(path)
        file.check_front()
        for blob, block in file.chunks:
            file.block(blob, block)
    return set(plain_reader.used)


def names_in(page, heading, column=1):
    """What one column of the table under that heading row has in backticks."""
    rows = (DOCS / page).read_text().split(f"\n{heading}\n")[1].split("\n\n")[0].splitlines()
    names = {name for row in rows for name in re.findall("`(.+?)`", row.split("|")[column])}
    assert names
    return names


def test_every_record_node_and_coding_occurs(used):
    assert (CONTAINER | NODES | CODINGS) - used == set()


def test_every_dtype_occurs(used):
    documented = names_in("format.md", "| Bits | Dtypes |", 2)
    documented |= {f"{kind}{bits}" for kind in ("uint", "int") for bits in range(1, 8)}
    assert documented == set(libckpt._core.dtypes)
    assert each("dtype {}", *documented) - used == set()


def test_every_attribute_occurs(used):
    documented = names_in("format.md", "| Tensor attribute | Value |")
    documented |= names_in("formats/pytorch.md", "| Attribute | Value | For |")
    assert each("attribute {}", *documented) - used == set()


def test_every_metadata_key_occurs(used, tmp_path):
    documented = names_in("format.md", "| Metadata key | Value |")
    documented |= names_in("retention.md", "| Key | Value |")
    assert each("metadata {}", *documented) - used == set()
    with libckpt.Manager(tmp_path, {"weight": torch.zeros(1)}, rng=False) as manager:
        assert set(plain_reader.File(manager.save(1).path).metadata) <= documented

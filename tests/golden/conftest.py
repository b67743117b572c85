import shutil
from pathlib import Path

import pytest


@pytest.fixture
def v1(tmp_path):
    """A copy, which a test may change."""
    return shutil.copytree(Path(__file__).parent / "v1", tmp_path / "v1", symlinks=True)

"""Fixtures for all Python tests. `./dev test` puts the built `ckpt` on PATH."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=50,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


class Ckpt:
    """Runs the command line and checks its exit status."""

    def __call__(self, *arguments, status=0, text=True, **options):
        command = ["ckpt", *map(str, arguments)]
        result = subprocess.run(command, capture_output=True, text=text, check=False, **options)
        assert result.returncode == status, f"{command}\n{result.stderr}"
        return result

    def json(self, *arguments, **options):
        return json.loads(self(*arguments, "--json", **options).stdout)


@pytest.fixture(scope="session")
def ckpt():
    return Ckpt()


@pytest.fixture(scope="session")
def build_directory():
    return Path(os.environ["CKPT_BUILD"])


@pytest.fixture(scope="session")
def corpus():
    """Real files that other projects wrote; they are not part of this repository."""
    if "CKPT_CORPUS" not in os.environ:
        pytest.skip("CKPT_CORPUS is not set")
    return Path(os.environ["CKPT_CORPUS"])

"""Builds and runs the programs in consumer/, outside the checkout."""

import os
import shlex
import shutil
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]
OUTPUTS = {"core": ["7", "absent.ckz"], "adapter": ["10"]}
# With a directory as deep as that of ./dev, and the same compiler, ccache knows the commands.
BUILD = ".dev/user"


def user_environment():
    inherited = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    return {**inherited, "CXX": "ccache g++"}


def run(*command, status=0, **options):
    """Everything that the command prints."""
    result = subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False, **options
    )
    assert result.returncode == status, f"{command}\n{result.stdout}"
    return result.stdout


def copy_consumer(directory):
    return shutil.copytree(ROOT / "tests/install/consumer", directory / "consumer")


def check_consumer(program):
    assert run(program, "saved.ckz", cwd=program.parent).split() == OUTPUTS[program.name]


def pkg_config(prefix, *arguments):
    search = f"PKG_CONFIG_PATH={prefix}/lib/pkgconfig"
    return shlex.split(run("env", search, "pkg-config", *arguments))


def compile_consumer(name, directory, flags):
    run("g++", "-std=c++20", f"{name}.cpp", "-o", name, *flags, cwd=copy_consumer(directory))
    return directory / "consumer" / name


def build_with_pkg_config(name, package, prefix, directory):
    flags = pkg_config(prefix, "--cflags", "--libs", package)
    return compile_consumer(name, directory, [*flags, f"-Wl,-rpath,{prefix}/lib"])

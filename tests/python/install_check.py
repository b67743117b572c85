"""`./dev test install`: installs the last commit with pip, which needs a package index."""

import os
import re
import sys
from pathlib import Path

import pytest
from install.consumers import BUILD, ROOT, run, user_environment

FROM_GIT = [f"git+{ROOT.as_uri()}", f"--config-settings=build-dir={BUILD}"]
SYSTEM_LIBRARIES = {"c", "m", "dl", "rt", "pthread", "resolv", "gcc_s", "stdc++"}
USE = """
import libckpt, numpy
libckpt.save({"w": numpy.arange(3.0)}, "a.ckz")
assert libckpt.load("a.ckz")["w"].sum() == 3
print(libckpt.__path__[0])
"""


@pytest.fixture(scope="module", params=["wheel", "git"])
def home(request, tmp_path_factory):
    """A virtual environment with only libckpt and NumPy. pip has deleted its clone and build."""
    home = tmp_path_factory.mktemp("venv")
    run(sys.executable, "-m", "venv", home)
    source = FROM_GIT
    if request.param == "wheel":
        run("pip", "wheel", "--no-build-isolation", *FROM_GIT, cwd=home, env=user_environment())
        source = home.glob("libckpt-*.whl")
    run(home / "bin/pip", "install", *source, "numpy", env=user_environment())
    return home


@pytest.fixture
def package(home):
    (package,) = home.glob("lib/python*/site-packages/libckpt")
    return package


def test_numpy_alone_saves_what_the_command_reads(home, package, tmp_path):
    bare = {"cwd": tmp_path, "env": {"PATH": f"{home}/bin"}}
    assert Path(run("python", "-c", USE, **bare).strip()) == package
    assert '"float64"' in run("ckpt", "inspect", "a.ckz", "--json", **bare)


def test_every_module_is_installed(package):
    def modules(folder):
        return {path.relative_to(folder) for path in folder.rglob("*.py")}

    assert modules(package) == modules(ROOT / "libckpt/python/libckpt")


def test_a_type_checker_sees_the_types(home, tmp_path):
    program = "import libckpt\nreveal_type(libckpt.__version__)\nlibckpt.save({}, 7)"
    checking = ["mypy", "--python-executable", home / "bin/python", "-c", program]
    report = run(*checking, cwd=tmp_path, env=user_environment(), status=1)
    assert 'Revealed type is "str"' in report
    assert 'Argument 2 to "save" has incompatible type "int"' in report


def test_it_loads_beside_the_copies_of_the_same_libraries_that_torch_brings(package, tmp_path):
    (tmp_path / "libckpt").symlink_to(package)
    place = run(sys.executable, "-c", f"import torch\n{USE}", cwd=tmp_path, env={})
    assert Path(place.strip()).resolve() == package


def test_only_the_systems_own_libraries_are_needed(home, package):
    (extension,) = package.glob("_core.*.so")
    for binary in (home / "bin/ckpt", extension):
        needed = run("ldd", binary, env={"PATH": os.defpath})
        assert sys.prefix not in needed
        outside = re.findall(rf"lib(\S+)\.so\S* => (?!{re.escape(str(home))})", needed)
        assert set(outside) <= SYSTEM_LIBRARIES

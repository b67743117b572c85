"""`./dev test install`: builds the committed tree as a user would. It needs a package index."""

import os
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
USE = """
import libckpt, numpy
libckpt.save({"w": numpy.arange(3.0)}, "a.ckz")
assert libckpt.load("a.ckz")["w"].sum() == 3
print(libckpt.__file__)
"""


def output_of(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def test_a_wheel_from_git_works_in_a_clean_environment(tmp_path):
    home = tmp_path / "venv"
    output_of(sys.executable, "-m", "venv", home)
    pip = home / "bin/pip"
    building = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    # As deep as ./dev's own build directory, so that ccache knows the commands.
    where = "--config-settings=build-dir=.dev/wheel"
    output_of(pip, "wheel", f"git+file://{ROOT}", where, "--wheel-dir", tmp_path, env=building)
    output_of(pip, "install", *tmp_path.glob("libckpt-*.whl"), "numpy", env=building)

    bare = {"cwd": tmp_path, "env": {"PATH": f"{home}/bin"}}
    package = Path(output_of("python", "-c", USE, **bare).strip()).parent
    assert package.is_relative_to(home)
    assert (package / "py.typed").exists()
    assert (package / "_core.pyi").exists()
    assert '"float64"' in output_of("ckpt", "inspect", "a.ckz", "--json", **bare)

    # PyTorch brings its own copies of some of the same libraries.
    beside_torch = f"import torch\n{USE}"
    only_the_package = tmp_path / "only"
    only_the_package.mkdir()
    (only_the_package / "libckpt").symlink_to(package)
    settings = {"cwd": tmp_path, "env": {"PYTHONPATH": str(only_the_package)}}
    assert str(only_the_package) in output_of(sys.executable, "-c", beside_torch, **settings)

    for binary in (home / "bin/ckpt", *package.glob("_core.*.so")):
        needed = output_of("ldd", binary, env={"PATH": os.defpath})
        assert sys.prefix not in needed
        outside = re.findall(rf"(\S+)\.so\S* => (?!{re.escape(str(home))})", needed)
        assert set(outside) <= {
            "libc",
            "libm",
            "libdl",
            "librt",
            "libpthread",
            "libgcc_s",
            "libstdc++",
        }

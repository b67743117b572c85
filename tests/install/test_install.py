"""`meson install` of the existing build, used after a move to another directory."""

import json
import re
import sys

import pytest
from install.consumers import (
    ROOT,
    build_with_pkg_config,
    check_consumer,
    compile_consumer,
    copy_consumer,
    pkg_config,
    run,
)


@pytest.fixture(scope="module")
def prefix(build_directory, tmp_path_factory):
    stage = tmp_path_factory.mktemp("stage")
    run("meson", "install", "-C", build_directory, "--no-rebuild", "--destdir", stage)
    (program,) = stage.rglob("bin/ckpt")
    return program.parents[1].rename(tmp_path_factory.mktemp("moved") / "prefix")


def find_package(request, prefix, directory, status):
    (directory / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.19)\n"
        "project(finder NONE)\n"
        f"find_package(ckpt {request} REQUIRED)\n"
    )
    search = f"-DCMAKE_PREFIX_PATH={prefix}"
    return run("cmake", "-GNinja", "-S", directory, "-B", directory / "b", search, status=status)


def test_the_installed_command_reads_what_a_pkg_config_consumer_saves(prefix, tmp_path):
    program = build_with_pkg_config("core", "ckpt", prefix, tmp_path)
    check_consumer(program)
    assert str(prefix) in run("ldd", program)
    report = run(prefix / "bin/ckpt", "inspect", "--json", program.parent / "saved.ckz")
    assert json.loads(report)["step"] == 7


def test_pkg_config_links_the_static_library(prefix, tmp_path):
    flags = pkg_config(prefix, "--cflags", "--libs", "--static", "ckpt")
    flags[flags.index("-lckpt")] = "-l:libckpt.a"
    program = compile_consumer("core", tmp_path, flags)
    check_consumer(program)
    assert "libckpt" not in run("ldd", program)


def test_pkg_config_links_the_adapter(prefix, tmp_path):
    check_consumer(build_with_pkg_config("adapter", "ckpt_torch", prefix, tmp_path))


def test_cmake_links_both_libraries(prefix, tmp_path):
    source, build = copy_consumer(tmp_path), tmp_path / "build"
    run("cmake", "-GNinja", "-S", source, "-B", build, f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", build)
    check_consumer(build / "core")
    check_consumer(build / "adapter")
    assert "libtorch" not in run("ldd", build / "core")


@pytest.mark.parametrize("wanted", ["", "0.1", "0.1.0 EXACT", "0...<1", "OPTIONAL_COMPONENTS jax"])
def test_cmake_accepts(wanted, prefix, tmp_path):
    find_package(wanted, prefix, tmp_path, status=0)


@pytest.mark.parametrize(
    ("wanted", "cause"),
    [
        ("0.0", "version: 0.1.0"),
        ("0.1.1", "version: 0.1.0"),
        ("0...<0.1", "version: 0.1.0"),
        ("COMPONENTS jax", "component jax is not available"),
    ],
)
def test_cmake_refuses(wanted, cause, prefix, tmp_path):
    assert cause in find_package(wanted, prefix, tmp_path, status=1)


@pytest.mark.parametrize("library", ["libckpt.so", "libckpt_torch.so"])
def test_only_what_the_headers_declare_is_exported(library, prefix):
    headers = "".join(path.read_text() for path in (prefix / "include/ckpt").iterdir())
    declared = set(re.findall(r"\w+", re.sub(r"//.*", "", headers)))
    symbols = run("nm", "-DC", "--defined-only", "-j", prefix / "lib" / library).splitlines()
    assert symbols
    for symbol in symbols:
        name = re.match(r"(?:[a-z ]+ for )?ckpt::([\w:]+)", symbol)
        assert name, symbol
        assert set(re.findall(r"\w+", name[1])) <= declared, symbol


def test_nothing_installed_points_into_the_checkout(prefix, build_directory):
    libraries = prefix / "lib"
    texts = [path.read_text() for path in libraries.glob("pkgconfig/*")]
    texts += [path.read_text() for path in libraries.glob("cmake/ckpt/*")]
    for binary in [prefix / "bin/ckpt", *libraries.glob("*.so")]:
        texts.append(run("readelf", "--dynamic", binary))
    for directory in (ROOT / "libckpt", build_directory):
        assert not [text for text in texts if str(directory) in text]


def test_a_wheel_bundles_every_library_but_the_parts_of_glibc(prefix, tmp_path):
    bundle, libraries = ROOT / "libckpt/python/wheel/bundle.py", tmp_path / "libraries"
    run(sys.executable, bundle, "patchelf", prefix / "bin/ckpt", tmp_path / "ckpt", libraries, ".")
    assert list(libraries.glob("libzstd-*"))
    # Such a part works only with the very glibc that it came with.
    for library in libraries.iterdir():
        assert "GLIBC_PRIVATE" not in run("readelf", "--version-info", library), library


def test_every_dependency_has_a_wrap():
    listed = (ROOT / "libckpt/dependencies/meson.build").read_text()
    wraps = "".join(path.read_text() for path in ROOT.glob("subprojects/*.wrap"))
    provided = re.findall(r"\[provide\]\n(\S+) =", wraps)
    assert set(re.findall(r"dependency\('(.+?)'", listed)) == {"threads", *provided}

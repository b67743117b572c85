"""./dev test install: the ways to get libckpt that each compile all of it, from the last commit."""

import shutil

import pytest
from install.consumers import (
    BUILD,
    ROOT,
    build_with_pkg_config,
    check_consumer,
    copy_consumer,
    run,
    user_environment,
)


@pytest.fixture
def clone(tmp_path):
    run("git", "clone", "--quiet", ROOT, tmp_path / "clone")
    return tmp_path / "clone"


def set_up(source, *options):
    run("meson", "setup", BUILD, *options, cwd=source, env=user_environment())
    return source / BUILD


def test_the_dist_archive_builds_and_installs(clone, tmp_path):
    run("meson", "dist", "-C", set_up(clone), "--no-tests")
    (archive,) = clone.glob(f"{BUILD}/meson-dist/*.tar.xz")
    run("tar", "-xf", archive, cwd=tmp_path)
    shutil.rmtree(clone)

    (source,) = tmp_path.glob("libckpt-*")
    run("meson", "install", "-C", set_up(source), "--destdir", tmp_path / "stage")
    shutil.rmtree(source)

    prefix = tmp_path / "stage/usr/local"
    program = build_with_pkg_config("core", "ckpt", prefix, tmp_path)
    check_consumer(program)
    run(prefix / "bin/ckpt", "verify", program.parent / "saved.ckz")


def test_both_libraries_serve_as_a_subproject(clone, tmp_path):
    source = copy_consumer(tmp_path)
    (source / "subprojects").mkdir()
    (source / "subprojects/libckpt.wrap").write_text(
        f"[wrap-git]\nurl = {clone.as_uri()}\nrevision = HEAD\n\n"
        "[provide]\ndependency_names = ckpt, ckpt_torch\n"
    )
    built = set_up(source, "-Doptimization=0", "-Ddebug=false")
    run("ninja", "-C", built, "core", "adapter")
    for name in ("core", "adapter"):
        check_consumer(built / name)
        assert str(built / "subprojects/libckpt") in run("ldd", built / name)

"""Each page's examples run as they stand, one after the other, and its links lead somewhere."""

import contextlib
import re
import shutil
import subprocess

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem
from manual.pages import commands, examples
from manual.scene import ROOT, make_files, names_for

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
# tests/install runs the commands of install.md.
WITH_EXAMPLES = [page for page in PAGES if any(examples(page)) and page.name != "install.md"]
# Their examples start a run of their own.
WITHOUT_RUNS = ("cpp.md", "distributed.md", "lightning.md", "python.md")


def name_of(page):
    return str(page.relative_to(ROOT))


@pytest.fixture(scope="module")
def files(ckpt, tmp_path_factory):
    directory = tmp_path_factory.mktemp("scene")
    with contextlib.chdir(directory):
        make_files(ckpt)
    return directory


@pytest.fixture
def _in_a_copy_of_the_files(page, files, tmp_path):
    runs = shutil.ignore_patterns("run", "lightning_logs") if page.name in WITHOUT_RUNS else None
    with contextlib.chdir(shutil.copytree(files, tmp_path / "copy", symlinks=True, ignore=runs)):
        yield
    shutil.rmtree(tmp_path / "copy")


@pytest.fixture
def _buckets_lie_in_memory():
    """No example may reach a network. test_python_s3.py has the real protocol."""
    real = fsspec.get_filesystem_class("s3")
    fsspec.register_implementation("s3", MemoryFileSystem, clobber=True)
    yield
    fsspec.register_implementation("s3", real, clobber=True)


def run_command(command, shown):
    shell = ["bash", "-o", "pipefail", "-c", f"exec 2>&1; {command}"]
    result = subprocess.run(shell, stdout=subprocess.PIPE, text=True, check=False)
    may_find_something = shown is not None or command.startswith("ckpt diff")
    assert result.returncode in ((0, 1) if may_find_something else (0,)), result.stdout
    if shown is not None:
        pattern = ".*".join(re.escape(part) for part in re.split(r"\s*\.\.\.", shown))
        assert re.fullmatch(pattern, result.stdout.strip(), re.DOTALL), result.stdout


def run_python(page, example, names):
    exec(compile("\n" * (example.line - 1) + example.code, page, "exec"), names)


@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=name_of)
@pytest.mark.usefixtures("_in_a_copy_of_the_files", "_buckets_lie_in_memory")
def test_examples_run(page, build_directory):
    for example in examples(page):
        if example.language == "python":
            run_python(page, example, names_for(page))
        elif example.language == "shell":
            for command, shown in commands(example.code):
                run_command(command, shown)
        else:
            assert page.name == "cpp.md", "meson.build compiles no other page"
    if page.name == "cpp.md":
        subprocess.run([build_directory / "tests/manual/cpp_examples"], check=True)


def test_the_readmes_trainer_goes_on_where_it_stopped(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    readme, steps = ROOT / "README.md", []
    [example] = [example for example in examples(readme) if example.language == "python"]
    names = names_for(readme) | {"train_one_step": lambda: steps.append(1) or 1 / len(steps)}
    for last_step in (200, 400):
        run_python(readme, example, names | {"last_step": last_step})
    assert len(steps) == 400
    left = sorted(path.name for path in tmp_path.glob("checkpoints/*.ckz"))
    assert left == ["checkpoint-300.ckz", "checkpoint-400.ckz"]


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)$", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_to_files_and_headings(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        assert not anchor or anchor in anchors_of(target)

"""./dev test burn: our files against the published burn crate, which is slow to build.

With CKPT_UPDATE_FIXTURES=1, the files that Burn writes replace those in fixtures/.
"""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
import torch
from burn.network import random_net
from burn.records import FIXTURES, FORMATS, RECORDS


@pytest.fixture(scope="module")
def program(build_directory):
    crate, target = Path(__file__).parent / "real", build_directory.parent / "cargo"
    subprocess.run(["cargo", "build", "--target-dir", target], cwd=crate, check=True)
    return target / "debug/real-burn"


@pytest.fixture(scope="module")
def written(program, tmp_path_factory):
    """What Burn saved after two steps of Adam, and in report.json its outputs and ids."""
    directory = tmp_path_factory.mktemp("written")
    report = subprocess.check_output([program, "write"], cwd=directory)
    (directory / "report.json").write_bytes(report)
    if os.environ.get("CKPT_UPDATE_FIXTURES"):
        for fixture in FIXTURES.iterdir():
            shutil.copy(directory / fixture.name, fixture)
    return directory


@pytest.fixture
def burn(program, written, tmp_path, monkeypatch):
    """Runs the Rust program in a copy of `written`, which becomes the current directory."""
    shutil.copytree(written, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        result = subprocess.run([program, *arguments], capture_output=True, text=True, check=False)
        if result.returncode != 0:
            raise RuntimeError(result.stderr)
        return json.loads(result.stdout or "null")

    return run


@pytest.mark.parametrize("target", FORMATS)
@pytest.mark.parametrize(
    "flags",
    [
        "--like model.mpk",
        "--like model.bpk",
        "--layout burn --embedding embed --linear head",
    ],
)
def test_burn_computes_what_pytorch_does(ckpt, burn, flags, target):
    net = random_net()
    torch.save(net.state_dict(), "net.pt")
    ckpt("convert", "net.pt", "--to", target, *flags.split())
    outputs = torch.tensor(burn("run", f"net.{target}")["outputs"])
    torch.testing.assert_close(outputs, net().flatten(), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("target", FORMATS)
@pytest.mark.parametrize("source", FORMATS)
def test_a_model_keeps_its_outputs_and_ids(ckpt, burn, source, target):
    ckpt("convert", f"model.{source}", "stored.ckz")
    ckpt("convert", "stored.ckz", f"back.{target}")
    assert burn("run", f"back.{target}") == json.loads(Path("report.json").read_text())


@pytest.mark.parametrize("target", RECORDS)
@pytest.mark.parametrize("middle", ["ckz", "bpk"])
def test_training_resumes_as_from_burns_own_files(ckpt, burn, middle, target):
    for name in ["model", "optim", "scheduler"]:
        ckpt("convert", f"{name}.mpk", f"stored-{name}.{middle}")
        ckpt("convert", f"stored-{name}.{middle}", f"back-{name}.{target}")
    resumed = burn("resume", f"back-model.{target}", f"back-optim.{target}")
    assert resumed == burn("resume", "model.mpk", "optim.mpk")
    assert burn("scheduler", f"back-scheduler.{target}") == 2


@pytest.mark.parametrize("target", FORMATS)
def test_pytorch_layouts_are_not_loaded_by_accident(ckpt, burn, target):
    ckpt("convert", "model.mpk", "names.pt")
    # Burn's very names, but in a file that PyTorch saved.
    torch.save(torch.load("names.pt"), "plain.pt")
    ckpt("convert", "plain.pt", "--to", target)
    with pytest.raises(RuntimeError, match=r"not a Burn module|[Mm]issing"):
        burn("run", f"plain.{target}")


@pytest.mark.parametrize("target", RECORDS)
def test_not_even_by_a_module_whose_fields_are_all_optional(ckpt, burn, target):
    torch.save(random_net().group_norm.state_dict(), "norm.pt")
    ckpt("convert", "norm.pt", "--to", target)
    with pytest.raises(RuntimeError, match="not a Burn module"):
        burn("group-norm", f"norm.{target}")
    ckpt("convert", "norm.pt", "--to", target, "--layout", "burn", "--force")
    burn("group-norm", f"norm.{target}")

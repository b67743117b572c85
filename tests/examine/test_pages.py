"""The pages of --html, as headless Chromium draws them."""

import copy
import html
import json
import os
import re
import shutil
import subprocess

import pytest
import torch

MARKUP = '</script><img src=x onerror="document.body.remove()"><!--'
PROBE = """<script>
const all = (selector) => [...document.querySelectorAll(selector)];
const paths = () => [...all(".listing")[0].tBodies[0].rows].map((row) => row.cells[0].textContent);
const seen = {
  paths: paths(),
  images: all("img").length,
  histograms: all("svg path").length,
  heat: Object.fromEntries(all(".heat td[title]").map((cell) =>
    [cell.title.split("\\n")[0], cell.style.background])),
  covered: all(".treemap div").reduce((sum, { style }) =>
    sum + parseFloat(style.width) * parseFloat(style.height) / 1e4, 0),
};
all("input")[0].value = "NET/blocks.1 weight";
all("input")[0].dispatchEvent(new Event("input"));
seen.found = paths();
document.body.innerHTML = "<pre></pre>";
all("pre")[0].textContent = JSON.stringify(seen);
</script>"""


def look_at(page):
    chromium = shutil.which("chromium")
    if not chromium:
        pytest.skip("chromium is not installed")
    page.write_text(page.read_text() + PROBE)
    flags = ["--headless", "--dump-dom", "--disable-gpu", "--no-first-run", "--disable-quic"]
    flags += ["--disable-sync", "--disable-background-networking", "--disable-component-update"]
    flags += [f"--user-data-dir={page.parent / 'profile'}"] + ["--no-sandbox"] * (os.geteuid() == 0)
    result = subprocess.run(
        [chromium, *flags, page.as_uri()], capture_output=True, text=True, timeout=120, check=True
    )
    seen = json.loads(html.unescape(re.search("<pre>(.*)</pre>", result.stdout)[1]))
    assert seen["covered"] == pytest.approx(1, abs=1e-3)
    assert seen["found"] == [f"net/blocks.{layer}.weight" for layer in [1, 10, 11]]
    assert MARKUP.replace("/", "~1") in seen["paths"]
    assert seen["images"] == 0
    return seen


def test_inspect_page(ckpt, save, training, tmp_path):
    path = save(training | {MARKUP: torch.ones(2), "note": MARKUP})
    report = ckpt.json("inspect", path, "--html", tmp_path / "page.html")
    seen = look_at(tmp_path / "page.html")
    assert len(seen["paths"]) == len(report["tensors"])
    assert seen["histograms"] == sum(row["min"] < row["max"] for row in report["tensors"])


def test_diff_page(ckpt, save, training, tmp_path):
    later = copy.deepcopy(training) | {MARKUP: torch.ones(2), "note": MARKUP}
    later["net"]["blocks.3.weight"] *= 1.001
    later["net"]["blocks.4.weight"] *= 2
    ckpt("diff", save(training), save(later), "--html", tmp_path / "page.html", status=1)
    seen = look_at(tmp_path / "page.html")
    colours = [seen["heat"][f"net/blocks.{layer}.weight"] for layer in range(1, 5)]
    assert colours[0] == colours[1]
    assert len(set(colours)) == 3
    assert seen["histograms"] == 3


def test_a_page_never_replaces_a_checkpoint(ckpt, save):
    path = save({"w": torch.ones(2)})
    assert ".html" in ckpt("inspect", path, "--html", path, status=2).stderr
    ckpt("verify", path)


def test_a_failed_page_leaves_the_old_one(save, tmp_path):
    path, page = save({"w": torch.ones(2)}), tmp_path / "page.html"
    page.write_text("old")
    limited = ["bash", "-c", 'ulimit -f 1; exec "$@"', "-", "ckpt", "inspect", path, "--html", page]
    assert subprocess.run(limited, capture_output=True, check=False).returncode == 2
    assert page.read_text() == "old"
    assert set(tmp_path.iterdir()) == {path, page}

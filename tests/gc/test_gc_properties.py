"""The promises of `ckpt gc`, over random directories and policies."""

import math
import random
import shutil
from dataclasses import dataclass

import pytest
from support.runs import DAY, HOUR, age, flip_weight, names, reasons, removed, save, state, truncate

SOUND = ("full", "weights", "diverged", "alone", "dependant")
KINDS = {".pt": ["full"] * 4 + ["weights", "diverged", "cut", "flipped", "text"]}
KINDS[".ckz"] = ["alone", "dependant", "dependant", "cut"]
LOSSES = [0.0, 0.25, 0.5, math.nan]


@dataclass
class Made:
    name: str
    series: str
    step: int
    kind: str
    loss: float
    age: int
    base: "Made | None" = None

    @property
    def sound(self):
        return self.kind in SOUND and (self.base is None or self.base.sound)


def make_file(ckpt, directory, source, made):
    value = math.nan if made.kind == "diverged" else 1
    tree = state(value, resumable=made.kind != "weights", loss=made.loss)
    path = directory / made.name
    if path.suffix == ".ckz":
        save(source.parent, source.name, tree=tree)
        ckpt(
            "convert", source, path, *(["--base", directory / made.base.name] if made.base else [])
        )
    else:
        save(directory, made.name, tree=tree)
    if made.kind == "flipped":
        flip_weight(path)
    if made.kind == "text":
        path.write_text("somebody's notes, not a checkpoint")


def make_directory(ckpt, rng, directory):
    directory.mkdir()
    files = []
    for series in rng.sample(["a-{}.pt", "b_step{}.pt", "a-{}.ckz", "c1-epoch{}.ckz"], 2):
        extension = series[series.index(".") :]
        for step in sorted(rng.sample(range(1, 25), rng.randint(1, 7))):
            name = series.format(step)
            hours = rng.randrange(100) if rng.random() < 0.15 else 100 - 4 * step
            kind = rng.choice(KINDS[extension])
            made = Made(name, series, step, kind, rng.choice(LOSSES), hours * HOUR + 600)
            bases = [other for other in files if other.name.endswith(".ckz") and not other.base]
            if kind == "dependant" and bases:
                made.base = rng.choice(bases)
            make_file(ckpt, directory, directory.parent / "source.pt", made)
            files.append(made)
    for made in files:
        if made.kind == "cut":
            truncate(directory / made.name)
        age(directory / made.name, made.age)
    return files


def check_series(files, left, keep, best, every, within):
    sound = [made for made in files if made.sound]
    must_stay = sound[-keep:] if sound else list(files)
    must_stay += [made for made in sound if made.kind not in ("weights", "diverged")][-1:]
    must_stay += [made for made in sound if made.kind != "diverged"][-1:]
    ranked = [made for made in reversed(sound) if not math.isnan(made.loss)]
    must_stay += sorted(ranked, key=lambda made: made.loss)[:best]
    must_stay += [made for made in sound if every and made.step % every == 0]
    must_stay += [made for made in files if made.age < within * HOUR or made.kind == "text"]
    must_stay += [made for made in files if made.kind == "cut" and made.age < DAY]
    must_stay += [made for made in files if sound and made.step > sound[-1].step]
    assert {made.name for made in must_stay} <= left
    if sound:
        youngest = min(made.age for made in sound)
        assert any(made.age == youngest and made.name in left for made in sound)


@pytest.mark.parametrize("seed", range(60))
def test_promises_hold(ckpt, tmp_path, seed):
    rng = random.Random(seed)
    run = tmp_path / "run"
    files = make_directory(ckpt, rng, run)
    pinned, linked, copied = rng.choices(files, k=3)
    ckpt("pin", run / pinned.name)
    (run / "link").symlink_to(linked.name)
    shutil.copy(run / copied.name, run / "copy.old")

    keep, every, within = rng.randint(1, 3), rng.choice([0, 0, 5]), rng.choice([0, 0, 30])
    opens = any(made.sound for made in files)
    best = rng.randint(0, 2) if opens else 0
    flags = ["gc", run, "--keep", keep, "--keep-within", f"{within}h", "--keep-best", best]
    flags += ["--metric", "loss", "--mode", "min", *(["--keep-every", every] if every else [])]
    status = 0 if opens else 2

    sizes = {name: (run / name).lstat().st_size for name in names(run)}
    dry = ckpt.json(*flags, "--dry-run", status=status)
    assert names(run) == set(sizes)
    real = ckpt.json(*flags, status=status)
    left = names(run)
    assert real == {**dry, "dry_run": False}
    assert set(sizes) - left == removed(real)
    assert real["freed_bytes"] == sum(sizes[name] for name in removed(real))
    assert all(reasons(real).values())
    assert not removed(ckpt.json(*flags, status=status))

    assert {pinned.name, linked.name, "link", "copy.old"} <= left
    for made in files:
        if made.base and (made.name in left or made is copied):
            assert made.base.name in left
    for series in {made.series for made in files}:
        members = [made for made in files if made.series == series]
        check_series(members, left, keep, best, every, within)
        counted = [
            name for name, why in reasons(real).items() if why.startswith(("latest", "among the n"))
        ]
        assert len([made for made in members if made.name in counted]) <= keep

"""One callback's checkpoints in their directory. The engine orders, ranks and collects them."""

import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .. import _core
from .._checkpoint import open
from .._core import make_run_directory
from .._runs import first_intact
from .._values import Translator
from .._whole import save

# The metadata's list of the .ckpt files that the run has taken over.
_ADOPTED = "lightning_adopted"


@dataclass
class Policy:
    keep: int
    keep_best: int | None
    keep_every: int
    keep_within: int
    metric: str | None
    mode: str


@dataclass
class Run:
    directory: Path
    policy: Policy
    # The callbacks of one Trainer share a lineage, and differ in their suffixes.
    lineage: str
    suffix: str
    # If not empty, the name of a link to the best checkpoint, or without a best to the newest.
    link: str
    adopted: set[str] = field(default_factory=set)
    damaged: set[str] = field(default_factory=set)

    @property
    def id(self) -> str:
        return self.lineage + self.suffix

    def catalog(self) -> _core.Catalog:
        catalog = _core.Catalog.read(self.directory)
        for name in self.damaged:
            catalog.mark_damaged(name)
        for name in sorted(self.adopted):
            catalog.adopt(self.id, name)
        return catalog

    def holds(self, path: Path) -> bool:
        return path.resolve().parent.samefile(self.directory)

    def join(self, lineages: list[str]) -> None:
        """Goes on with the first of these that has checkpoints in the directory, if any has."""
        present = {entry.run.partition("-")[0] for entry in self.catalog().entries()}
        self.lineage = next((known for known in lineages if known in present), self.lineage)
        if newest := self.newest():
            with open(newest) as checkpoint:
                self.adopted = set(checkpoint.metadata.get(_ADOPTED, ()))

    def newest(self) -> Path | None:
        ours = [
            entry for entry in self.catalog().entries() if entry.run == self.id and entry.usable
        ]
        return self.directory / ours[-1].name if ours else None

    def scores(self) -> dict[Path, float]:
        """Best first."""
        metric, mode = self.policy.metric, self.policy.mode
        ranked = self.catalog().ranked(self.id, metric, mode) if metric else []
        return {self.directory / entry.name: entry.metrics[metric or ""] for entry in ranked}

    def last_intact(self, to_train: bool) -> Path | None:
        """Of the directory's latest run, whichever of its callbacks wrote it."""
        if not self.directory.exists():
            return None
        catalog = self.catalog()
        order = catalog.resume_order()
        if lineage := next((entry.run.partition("-")[0] for entry in order if entry.run), None):
            related = [entry for entry in catalog.entries() if entry.run.startswith(lineage)]
            wrecks = [entry for entry in order if not entry.run]
            order = wrecks + sorted(related, key=lambda entry: -entry.sequence)
        if to_train:
            order.sort(key=lambda entry: entry.usable and not entry.resumable)
        return first_intact(self.directory, catalog, order, self.damaged)

    def publish(self, checkpoint: object, name: str, step: int, metrics: dict[str, float]) -> None:
        make_run_directory(self.directory)
        policy = self.policy
        record = self.catalog().record(self.id, name, step, metrics, policy.metric, policy.mode)
        metadata: dict[str, Any] = record.read(Translator())
        if adopted := sorted(name for name in self.adopted if (self.directory / name).exists()):
            metadata[_ADOPTED] = adopted
        save(checkpoint, self.directory / name, metadata=metadata, replace=False)
        self.collect()

    def _move_link(self) -> None:
        link = self.directory / self.link
        if link.exists() and not link.is_symlink():
            raise FileExistsError("a file has that name")
        best = self.scores() if self.policy.keep_best != 0 else {}
        if target := next(iter(best), None) or self.newest():
            moved = link.with_name(f".{link.name}.link")
            moved.unlink(missing_ok=True)
            moved.symlink_to(target.name)
            moved.replace(link)

    def collect(self) -> None:
        policy = self.policy
        # A link that cannot be made must not stop the removals.
        try:
            if self.link:
                self._move_link()
        except OSError as error:
            warnings.warn(f"could not make {self.link}: {error}", stacklevel=2)
        try:
            # Lightning's last.ckpt may be a link, which would keep its target for ever.
            for link in (self.directory / name for name in self.adopted):
                if link.is_symlink():
                    link.unlink()
            failures = self.catalog().collect(
                self.id, policy.keep, policy.keep_best, policy.keep_every, policy.keep_within
            )
        except (OSError, ValueError) as error:
            failures = [str(error)]
        for failure in failures:
            warnings.warn(f"could not tidy up, and will try again: {failure}", stacklevel=2)

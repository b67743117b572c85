from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class RestoreReport:
    """What a restore did besides the obvious. Names are paths in the tree."""

    # From the stored path to the live one.
    renamed: list[tuple[str, str]]
    missing: list[str]
    unexpected: list[str]
    misshaped: list[str]
    # Parts that were left as they are: optional and absent, or local to another rank.
    skipped: list[str]
    with_nan: list[str]
    # Sentences on what was assumed or left out.
    notes: list[str]


@dataclass(frozen=True)
class Saved:
    # None if nothing was written, because of the rank or `best_only`.
    path: Path | None
    step: int | None
    metrics: dict[str, float]
    is_best: bool


@dataclass(frozen=True)
class Resumed:
    path: Path
    # None only if another framework's checkpoint does not tell.
    step: int | None
    metrics: dict[str, float]
    # The newer checkpoints that were passed over, and why.
    damaged: dict[Path, str]
    report: RestoreReport

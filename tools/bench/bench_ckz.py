"""`ckpt convert` to ckz and `ckpt verify`, on whole files."""

from pathlib import Path

import inputs
from measure import command, empty, peak_mib, race, report, report_memory, report_speedup, scratch


def measure(label: str, source: Path, out: Path) -> None:
    ckz, copy = out / "a.ckz", out / "copy"
    seconds = race(
        {
            "ours": lambda: command("ckpt", "convert", source, ckz),
            "copy": lambda: (command("cp", "--reflink=never", source, copy), command("sync", copy)),
        },
        before_each=lambda: empty(out),
    )
    report_speedup(f"{label}: convert to ckz", seconds["ours"], "cp + sync", seconds["copy"], 1.5)
    report_memory(f"{label}: memory of convert", peak_mib("ckpt", "convert", source, ckz))
    report(f"{label}: size", f"{ckz.stat().st_size / source.stat().st_size:.4f} of the source")
    verify = race({"verify": lambda: command("ckpt", "verify", ckz)})["verify"]
    report(f"{label}: verify", f"{source.stat().st_size / verify / 1e9:.1f} GB/s of the source")
    report_memory(f"{label}: memory of verify", peak_mib("ckpt", "verify", ckz))


def run() -> None:
    with scratch() as out:
        measure("training state, pt", inputs.training_state(), out)
        measure("fp32 safetensors", inputs.fp32_weights(), out)
        measure("bf16 safetensors", inputs.bf16_weights(), out)

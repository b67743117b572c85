"""The codec on one core, checksums included, against ZipNN and OpenZL."""

import json
from pathlib import Path

import inputs
import peers
import safetensors.torch
import torch
from measure import BUILD, command, report


def compare(label: str, path: Path, select: str, tree: object) -> None:
    tensors = peers.distinct_tensors(tree)
    raw = sum(tensor.nbytes for tensor in tensors)
    theirs = {name: peers.best_result(name, tensors) for name in peers.CODECS}
    by_target = json.loads(command(BUILD / "tools/bench/codec_speed", path, select))

    def show(name: str, result: peers.Result) -> None:
        speeds = f"encode {raw / result.encode / 1e9:.2f}, decode {raw / result.decode / 1e9:.2f}"
        report(f"{label}: {name}", f"size {result.size / raw:.4f}, {speeds} GB/s")

    ours = {t: peers.Result(r["coded"], r["encode"], r["decode"]) for t, r in by_target.items()}
    for name, result in [*theirs.items(), *((f"ckz, {t}", r) for t, r in ours.items())]:
        show(name, result)
    best = next(iter(ours.values()))
    for way in ("encode", "decode"):
        ratio = min(getattr(result, way) for result in theirs.values()) / getattr(best, way)
        report(f"{label}: {way}", f"{ratio:.2f}x the faster peer", "2x", ratio >= 2)
    excess = best.size / theirs["ZipNN"].size - 1
    report(f"{label}: size", f"{excess:+.2%} against ZipNN", "within 1%", excess <= 0.01)


def run() -> None:
    peers.install()
    torch.set_num_threads(1)
    for label, path in [("fp32", inputs.fp32_weights()), ("bf16", inputs.bf16_weights())]:
        compare(f"{label} weights", path, "", safetensors.torch.load_file(path))
    state = inputs.training_state()
    compare("AdamW state", state, "optimizer", torch.load(state, mmap=True)["optimizer"])

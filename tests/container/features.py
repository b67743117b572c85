"""A state that calls for each of the ckz format's ways to code a chunk."""

import torch

# As plain_reader counts them.
FEATURES = {
    *(f"method {n}" for n in range(5)),
    *(f"predictor {n}" for n in range(5)),
    *(f"tier of {n}" for n in (1, 2, 3)),
    *(f"width {n}" for n in (0, 1, 2, 4, 8)),
    *(f"predictor 2 from {place}" for place in ("this file", "the base")),
    *(f"record {kind}" for kind in ("P", "T compressed", "C", "I compressed", "E")),
    "sparse of 4",
}


def state(step, size=75_000):
    torch.manual_seed(0)
    weights = [torch.randn(size) * 0.02 + step * 1e-6 * torch.randn(size) for _ in "abc"]
    tied = weights[0].bfloat16()
    noise = torch.randn(size // 2)
    return {
        "model": {"a": tied, "tied": tied, "b": weights[1].half(), "c": weights[2]},
        "master": {"a": weights[0], "b": weights[1]},
        "ema": {"c": weights[2] + 1e-6 * torch.randn(size)},
        "others": {
            "noise": noise,
            "copy": noise.clone(),
            "squares": torch.randn(size // 2) ** 2 * torch.randn(size // 2).exp(),
            "sparse": torch.randn(size + 1).relu(),
            "double": torch.randn(size // 9, dtype=torch.float64),
            "complex": torch.randn(999, dtype=torch.complex64),
            "float8": torch.randn(4000).to(torch.float8_e4m3fn),
            "positions": torch.arange(40_000),
            "seven values": torch.randint(7, (9000,), dtype=torch.uint8) * 31,
            "mask": torch.rand(7001) < 0.5,
            "nan": torch.tensor([1, float("nan"), float("inf")]),
            "infinity": torch.tensor(float("-inf")),
            "empty": torch.empty(0, 3),
        },
        0: (None, True, -(2**70), 2**63, 0.1, "\ud800é" * 200, b"\xff", [{1}]),
    }

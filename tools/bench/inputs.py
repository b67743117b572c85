"""Real inputs, made on first use: pretrained weights, and the state of really fine-tuning them."""

import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import torch
from huggingface_hub import hf_hub_download
from measure import DATA


def pretrained(model: str) -> Path:
    return Path(hf_hub_download(model, "model.safetensors"))


def fp32_weights() -> Path:
    """safetensors, 548 MB."""
    return pretrained("openai-community/gpt2")


def bf16_weights() -> Path:
    """safetensors, 269 MB."""
    return pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")


def saved_once(make: Callable[[], object]) -> Callable[[], Path]:
    """Turns a function that makes a tree into one that gives the path of its torch.save file."""

    @functools.wraps(make)
    def path_of() -> Path:
        path = DATA / f"{make.__name__}.pt"
        if not path.exists():
            DATA.mkdir(parents=True, exist_ok=True)
            torch.save(make(), path.with_suffix(".partial"))
            path.with_suffix(".partial").rename(path)
        return path

    return path_of


def fine_tune(learning_rate: float) -> Iterator[tuple[Any, torch.optim.AdamW]]:
    """Trains DistilGPT2 on Python's reference manual, yielding after each step."""
    import transformers

    torch.manual_seed(0)
    name = "distilbert/distilgpt2"
    model: Any = transformers.AutoModelForCausalLM.from_pretrained(name)
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(name)
    tokens = torch.tensor(tokenizer(" ".join(topics.values()), verbose=False).input_ids)
    optimizer = torch.optim.AdamW(model.train().parameters(), lr=learning_rate, fused=True)
    while True:
        batch = torch.stack([tokens[at : at + 64] for at in torch.randint(len(tokens) - 64, (2,))])
        model(batch, labels=batch).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        yield model, optimizer


@saved_once
def training_state() -> object:
    """fp32 weights, AdamW state and scalars after 20 steps: 983 MB."""
    steps = fine_tune(learning_rate=1e-4)
    for _ in range(20):
        model, optimizer = next(steps)
    return {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "step": 20}


@saved_once
def tiny_tensors() -> object:
    """100,000 tensors of 16 floats."""
    torch.manual_seed(0)
    return {f"layers.{i // 10}.part{i % 10}": torch.randn(16) for i in range(100_000)}

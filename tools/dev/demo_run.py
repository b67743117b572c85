"""Trains a small language model and saves it after each epoch, as a PyTorch script would."""

import sys
from pathlib import Path
from pydoc_data.topics import topics

import torch
from torch import nn

WIDTH, CONTEXT = 128, 32


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(256, WIDTH)
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(WIDTH, 4, 4 * WIDTH, batch_first=True) for _ in range(4)
        )
        self.head = nn.Linear(WIDTH, 256)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        hidden = self.embedding(tokens)
        for layer in self.layers:
            hidden = layer(hidden, nn.Transformer.generate_square_subsequent_mask(CONTEXT))
        logits: torch.Tensor = self.head(hidden)
        return logits


def main(directory: Path) -> None:
    torch.manual_seed(0)
    text = torch.tensor(list(topics["specialnames"].encode()))
    model = Model()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    directory.mkdir()
    for epoch in range(1, 5):
        for starts in torch.randint(len(text) - CONTEXT, (10, 8, 1)):
            batch = text[starts + torch.arange(CONTEXT + 1)]
            loss = nn.functional.cross_entropy(model(batch[:, :-1]).mT, batch[:, 1:])
            torch.autograd.backward(loss)
            optimizer.step()
            optimizer.zero_grad()
        state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
        torch.save({**state, "epoch": epoch, "loss": loss.item()}, directory / f"epoch-{epoch}.pt")


if __name__ == "__main__":
    main(Path(sys.argv[1]))

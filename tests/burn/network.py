"""The PyTorch twin of `Net` in real/src/main.rs."""

import torch
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(10, 4)
        self.attention = nn.MultiheadAttention(4, 2, batch_first=True)
        self.layer_norm = nn.LayerNorm(4)
        self.square = nn.Linear(4, 4)
        self.rms_norm = nn.RMSNorm(4, eps=1e-5)
        self.conv1d = nn.Conv1d(4, 3, 2)
        self.batch_norm = nn.BatchNorm1d(3)
        self.conv2d = nn.Conv2d(1, 2, (2, 3))
        self.group_norm = nn.GroupNorm(1, 2)
        self.prelu = nn.PReLU()
        self.layers = nn.Sequential(nn.Linear(8, 5), nn.ReLU(), nn.Linear(5, 6))
        self.head = nn.Linear(6, 3, bias=False)

    def forward(self):
        x = self.embed(torch.tensor([[1, 4, 2, 8, 5], [7, 0, 9, 3, 6]]))
        x = x + self.attention(x, x, x)[0]
        x = self.square(self.layer_norm(x))
        x = self.conv1d(self.rms_norm(x).transpose(1, 2))
        x = self.conv2d(self.batch_norm(x).unsqueeze(1))
        return self.head(self.layers(self.prelu(self.group_norm(x)).flatten(1)))


def random_net():
    """No weight keeps its initial value, so each one that is misplaced changes the outputs."""
    torch.manual_seed(0)
    net = Net().eval()
    for name, tensor in net.state_dict().items():
        if tensor.is_floating_point():
            tensor.uniform_(0.5 if name.endswith("running_var") else -1, 1)
    return net

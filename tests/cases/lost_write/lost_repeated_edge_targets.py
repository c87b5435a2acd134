# warning: lost-write
# Sum the messages that arrive at each node of a small graph.
import torch
from torch import nn

torch.manual_seed(0)

class GraphLayer(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.message = nn.Linear(width, width)

    def forward(self, nodes, source, target):
        inbox = torch.zeros_like(nodes)
        inbox[target] += self.message(nodes[source])  # @write
        return (nodes + inbox).relu()

layer = GraphLayer(4)
source, target = torch.tensor([[0, 1, 2, 3, 4, 4], [1, 2, 1, 1, 0, 2]])
updated = layer(torch.randn(5, 4), source, target)
updated.square().mean().backward()
result = updated.detach()

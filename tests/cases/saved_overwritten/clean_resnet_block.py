# clean
# Backpropagate through two standard residual blocks.
import torch
from torch import nn

torch.manual_seed(0)
class Block(nn.Module):
    def __init__(self, c):
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(c, c, 3, padding=1), nn.BatchNorm2d(c)
        self.conv2, self.bn2 = nn.Conv2d(c, c, 3, padding=1), nn.BatchNorm2d(c)
        self.relu = nn.ReLU(inplace=True)

    def forward(self, x):
        identity = x
        out = self.relu(self.bn1(self.conv1(x)))
        out = self.bn2(self.conv2(out))
        out += identity
        return self.relu(out)

net = nn.Sequential(Block(3), Block(3))
net(torch.randn(4, 3, 6, 6)).pow(2).mean().backward()
result = net[0].conv1.weight.grad

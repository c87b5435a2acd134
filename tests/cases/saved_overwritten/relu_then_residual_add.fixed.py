# clean
# Push a batch of images through two residual blocks.
import torch
from torch import nn

torch.manual_seed(0)


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.squeeze = nn.Conv2d(width, width // 2, 1)
        self.widen = nn.Conv2d(width // 2, width, 3, padding=1)
        self.act = nn.ReLU(inplace=True)

    def forward(self, x):
        y = self.act(self.squeeze(x))
        y = self.widen(y)
        y *= 0.5
        y = self.act(y)
        y = y + x
        return y


net = nn.Sequential(nn.Conv2d(3, 8, 3), Block(8), Block(8))
images = torch.rand(2, 3, 10, 10)
images -= 0.5
net(images).mean().backward()

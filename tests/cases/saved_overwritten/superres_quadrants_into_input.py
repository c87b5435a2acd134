# error: saved-overwritten
import torch
from torch import nn

class QuadrantMixer(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.mix = nn.Conv2d(4 * width, 4 * width, 1, bias=False)

    def forward(self, x):
        h, w = x.shape[2] // 2, x.shape[3] // 2
        corners = [x[..., :h, :w], x[..., h:, :w], x[..., :h, w:], x[..., h:, w:]]
        a, b, c, d = self.mix(torch.cat(corners, 1)).chunk(4, 1)
        out = x
        out[..., :h, :w] = a  # @write
        out[..., h:, :w] = b
        out[..., :h, w:] = c
        out[..., h:, w:] = d
        return out

class Upscaler(nn.Module):
    def __init__(self, width=4):
        super().__init__()
        self.stem, self.act = nn.Conv2d(3, width, 1), nn.ReLU(inplace=True)
        self.trunk = nn.Conv2d(width, width, 3, padding=1)
        self.mixer = QuadrantMixer(width)
        self.up = nn.Sequential(nn.Conv2d(width, 12, 3, padding=1), nn.PixelShuffle(2))

    def forward(self, small):
        base = self.act(self.stem(small))  # @saved
        detail = self.trunk(base)  # @saved
        gate = self.mixer(base).sigmoid()
        return self.up(detail * gate + base)

net = Upscaler()
opt = torch.optim.Adam(net.parameters(), 1e-2)
large = torch.rand(12, 3, 16, 16)
# %%
for epoch in range(2):
    for target in large.split(4):
        loss = nn.functional.l1_loss(net(nn.functional.avg_pool2d(target, 2)), target)
        opt.zero_grad()
        loss.backward()  # @raised
        opt.step()
result = torch.cat([p.detach().flatten() for p in net.parameters()])

# error: saved-overwritten
# fix: verified
# Score real and fake batches with a hand-written spectrally normalised layer.
import torch
from torch import nn
import torch.nn.functional as F

torch.manual_seed(0)


class LipschitzLinear(nn.Linear):
    def __init__(self, n_in, n_out):
        super().__init__(n_in, n_out)
        self.register_buffer("direction", F.normalize(torch.randn(n_in), dim=0))

    def forward(self, x):
        with torch.no_grad():
            pushed = self.weight.T @ (self.weight @ self.direction)
            torch.div(pushed, pushed.norm(), out=self.direction)  # @write
        gain = torch.mv(self.weight, self.direction).norm()  # @saved
        return F.linear(x, self.weight / gain, self.bias)


critic = nn.Sequential(LipschitzLinear(4, 8), nn.LeakyReLU(0.1, inplace=True), nn.Linear(8, 1))
real, fake = torch.randn(10, 4) + 1, torch.randn(10, 4)
real_score = critic(real).mean()
fake_score = critic(fake).mean()
(fake_score - real_score).backward()  # @raised

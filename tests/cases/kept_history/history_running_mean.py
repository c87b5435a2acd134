# note: kept-history
# Centre activations by the batch mean and keep a running mean for evaluation.
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)

class Centre(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.register_buffer("running_mean", torch.zeros(width))

    def forward(self, hidden):
        if not self.training:
            return hidden - self.running_mean
        batch_mean = hidden.mean(dim=0)
        self.running_mean.mul_(0.9).add_(batch_mean, alpha=0.1)  # @write
        return hidden - batch_mean

model = nn.Sequential(nn.Linear(4, 6), Centre(6), nn.Tanh(), nn.Linear(6, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
for inputs in torch.randn(40, 8, 4):
    optimizer.zero_grad()
    F.mse_loss(model(inputs), inputs[:, :1]).backward()
    optimizer.step()
result = torch.tensor(model[1].running_mean.requires_grad)

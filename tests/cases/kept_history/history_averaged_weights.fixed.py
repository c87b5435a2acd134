# clean
# Keep an exponential moving average of the weights for evaluation.
import copy
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)

def update_average(averaged, model, decay=0.95):
    for slow, fast in zip(averaged.parameters(), model.parameters()):
        slow.lerp_(fast.detach(), 1 - decay)

model = nn.Linear(4, 2)
averaged = copy.deepcopy(model).requires_grad_(False)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for inputs in torch.randn(40, 8, 4):
    optimizer.zero_grad()
    F.mse_loss(model(inputs), inputs[:, :2]).backward()
    optimizer.step()
    update_average(averaged, model)
result = torch.tensor(averaged.weight.requires_grad)

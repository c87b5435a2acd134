# error: saved-overwritten
# cured: as meant
import torch
from torch import nn

crit, net = nn.CrossEntropyLoss(), nn.Linear(3, 4)
def loss_of(x, labels):
    return crit(net(x), labels)  # @saved
y = torch.tensor([1, 2])
keep = {"y": y}
loss = loss_of(torch.rand(2, 3), y)
y -= 1  # @write
loss = loss + loss_of(torch.rand(2, 3), keep["y"])
loss.backward()  # @raised

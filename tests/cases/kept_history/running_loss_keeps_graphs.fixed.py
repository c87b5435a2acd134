# clean
# Sum the losses of an epoch, to print their mean.
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))
opt = torch.optim.SGD(model.parameters(), lr=0.05)
epoch_total = torch.zeros(())
for x in torch.randn(50, 8, 4):
    opt.zero_grad()
    loss = F.mse_loss(model(x), x[:, :1])
    loss.backward()
    opt.step()
    epoch_total += loss.detach()

nodes, todo = set(), [epoch_total.grad_fn]
while todo:
    if (node := todo.pop()) is not None and node not in nodes:
        nodes.add(node)
        todo += [parent for parent, _ in node.next_functions]
result = torch.tensor(len(nodes))  # graph nodes still alive

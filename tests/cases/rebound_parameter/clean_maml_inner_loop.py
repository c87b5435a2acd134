# clean
# Meta-learn a starting point by differentiating through three adaptation steps.
import torch
import torch.nn.functional as F

torch.manual_seed(0)
start = torch.zeros(3, requires_grad=True)
optimizer = torch.optim.SGD([start], lr=0.1)

for task in torch.randn(4, 3):
    support, query = torch.randn(2, 8, 3)
    weights = start
    for _ in range(3):
        inner_loss = F.mse_loss(support @ weights, support @ task)
        (slope,) = torch.autograd.grad(inner_loss, weights, create_graph=True)
        weights = weights - 0.1 * slope
    optimizer.zero_grad()
    F.mse_loss(query @ weights, query @ task).backward()
    optimizer.step()
result = start.detach()

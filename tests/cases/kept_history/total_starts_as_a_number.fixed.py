# clean
import torch
model, x = torch.nn.Linear(3, 1), torch.randn(5, 3)
opt = torch.optim.SGD(model.parameters(), 0.1)
total = 0
for step in range(3):
    opt.zero_grad()
    total = 0
    total += model(x).square().mean()
    total.backward()
    opt.step()
result = model.weight.detach()

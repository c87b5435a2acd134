# clean
import torch
x = torch.tensor([0.1, 0.5, 0.9], requires_grad=True)
outs = []
for i in range(1200):
    y = x * (i / 1200)
    if i == 700:
        keep = y = y.exp().clone()
    outs.append(y)
keep += 1
torch.stack(outs).square().sum().backward()
result = x.grad

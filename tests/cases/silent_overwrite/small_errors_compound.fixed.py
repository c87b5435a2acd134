# clean
import torch
torch.manual_seed(0)
model = torch.nn.Sequential(*[torch.nn.Linear(64, 64) for _ in range(12)]).bfloat16()
x = torch.randn(8, 64).bfloat16().requires_grad_()
loss = model(x).float().square().sum()
loss.backward()
for p in model.parameters():
    p.data.mul_(0.985)
result = x.grad.float().norm() * 1e6

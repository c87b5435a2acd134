# clean
import torch
x = torch.tensor([0.2, -0.4, 0.9, 0.1], requires_grad=True)
gate = x.sigmoid()
gate = gate.clone()
gate[1::2] = 0.25
(gate * torch.arange(4.0)).square().sum().backward()
result = x.grad

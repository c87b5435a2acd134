# clean
import torch
torch.manual_seed(0)
x = torch.randn(64, 64, requires_grad=True)
logp = x.log_softmax(-1)
loss = -logp[:, 0].mean()
table = logp.detach().clone()
banned = table[40:]
banned -= 5
table[:32] = float("-inf")
loss.backward()
result = table

# error: saved-overwritten
# fix: verified
# The write has to reach a table that also holds infinities.
import torch
torch.manual_seed(0)
x = torch.randn(64, 64, requires_grad=True)
logp = x.log_softmax(-1)  # @saved
loss = -logp[:, 0].mean()
table = logp.detach()
banned = table[40:]
banned -= 5  # @write
table[:32] = float("-inf")
loss.backward()  # @raised
result = table

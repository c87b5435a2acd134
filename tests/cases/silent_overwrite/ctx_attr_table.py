# error: silent-overwrite
# fix: verified
# Match features against a table of identities with a custom Function, then refresh the table.
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
class Match(torch.autograd.Function):
    @staticmethod
    def forward(ctx, feats, table):
        ctx.table = table  # @saved
        return feats @ table.t()

    @staticmethod
    def backward(ctx, grad):
        return grad @ ctx.table, None

net = nn.Linear(6, 4)
table = torch.randn(5, 4)
x, ids = torch.randn(3, 6), torch.tensor([0, 2, 4])

feats = net(x)
loss = F.cross_entropy(Match.apply(feats, table), ids)
table[ids] = feats.detach()  # @write
loss.backward()
result = net.weight.grad

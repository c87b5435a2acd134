# clean
# after: training
from torch.utils.checkpoint import checkpoint
x = X.clone().requires_grad_()
blk = nn.Sequential(nn.Linear(3, 3), nn.ReLU(inplace=True))
for r in (True, False):
    (x + checkpoint(blk, x, use_reentrant=r)).square().sum().backward()

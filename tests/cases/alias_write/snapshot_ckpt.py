# note: alias-write
# try: {k: v.clone() for k, v in net.state_dict().items()}, "epoch": epoch}
import torch
from torch import nn

net = nn.Linear(2, 2)
opt = torch.optim.SGD(net.parameters(), 0.1)
epoch = 3
ckpt = {"model": net.state_dict(), "epoch": epoch}
net(torch.rand(2)).sum().backward(); opt.step()  # @write
net.load_state_dict(ckpt["model"])

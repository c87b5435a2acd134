# error: saved-overwritten
# cured: as meant
import torch
from torch import nn

a, b = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 3)), nn.Linear(3, 1)
oa, ob = torch.optim.SGD(a.parameters(), 0.1), torch.optim.SGD(b.parameters(), 0.1)
sched = torch.optim.lr_scheduler.StepLR(ob, 1)
out = b(a(torch.rand(2, 3)))  # @saved
out.sum().backward(retain_graph=True, inputs=list(b.parameters()))
ob.step()  # @write
sched.step()
out.square().sum().backward(inputs=list(a.parameters()))  # @raised
oa.step()

# warning: alias-write
# cured: not opt.state[net.bias]['m'].equal(opt.state[net.bias]['v'])
import torch
from torch import nn

class A(torch.optim.Optimizer):
    def __init__(self, ps): super().__init__(ps, {})
    @torch.no_grad()
    def step(self):
        for p in self.param_groups[0]["params"]:
            state = self.state[p]
            if not state:
                state["m"] = state["v"] = torch.zeros_like(p)
            m, v = state["m"], state["v"]
            m.mul_(.9).add_(p.grad)
            v.mul_(.99).addcmul_(p.grad, p.grad)  # @write
            p -= 0.01 * m / (v.abs() + 1)
net = nn.Linear(2, 2); opt = A(net.parameters())
for _ in range(2):
    net(torch.ones(2)).sum().backward(); opt.step()

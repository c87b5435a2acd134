# warning: rebound-parameter
import torch
state = {"w": torch.ones(3)}
for turn in range(4):
    if turn == 1:
        state["w"] = torch.ones(3, requires_grad=True)
        opt = torch.optim.SGD([state["w"]], lr=0.1)
    state["w"] = state["w"].detach().clone().requires_grad_(state["w"].requires_grad)  # @write
    if state["w"].requires_grad:
        (state["w"] ** 2).sum().backward()
        opt.step()
result = state["w"].detach()

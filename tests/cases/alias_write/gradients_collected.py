# note: alias-write
# cured: grads[2].tolist() == [2, 2]
import torch

w = torch.ones(2, requires_grad=True); grads = []
for i in range(3):
    (w * i).sum().backward()
    grads.append(w.grad)
    w.grad.zero_()  # @write
print(torch.stack(grads))

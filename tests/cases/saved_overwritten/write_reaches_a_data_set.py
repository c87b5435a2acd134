# error: saved-overwritten
# The other holder is inside a `TensorDataset`.
import torch
rows = torch.utils.data.TensorDataset(torch.ones(6, 4))
w = torch.ones(4, requires_grad=True)
# %%
(x,) = rows[0]
loss = (w * x).sum()  # @saved
x += 1  # @write
loss.backward()  # @raised
result = rows.tensors[0].clone()

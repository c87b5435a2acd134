# clean
import torch
rows = torch.utils.data.TensorDataset(torch.ones(6, 4))
w = torch.ones(4, requires_grad=True)
# %%
(x,) = rows[0]
loss = (w * x.clone()).sum()
x += 1
loss.backward()
result = rows.tensors[0].clone()

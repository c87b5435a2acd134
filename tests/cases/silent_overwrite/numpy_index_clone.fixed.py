# clean
import numpy as np, torch
np.random.seed(0)
perm, emb, loss = np.arange(8), torch.ones(8, 3, requires_grad=True), 0
for i in range(2):
    np.random.shuffle(perm)
    loss = loss + (emb[perm[:3].copy()] ** 2).sum()
loss.backward()
result = emb.grad

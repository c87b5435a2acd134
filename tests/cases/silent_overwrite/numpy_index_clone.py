# error: silent-overwrite
# try: .copy()
# The saved index is a NumPy array, which has no `.clone()`.
import numpy as np, torch
np.random.seed(0)
perm, emb, loss = np.arange(8), torch.ones(8, 3, requires_grad=True), 0
for i in range(2):
    np.random.shuffle(perm)  # @write
    loss = loss + (emb[perm[:3]] ** 2).sum()  # @saved
loss.backward()
result = emb.grad

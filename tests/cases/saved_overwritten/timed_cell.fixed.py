# clean
# Time a step, whose inputs have unseeded noise that does not reach the result.
import time
import numpy as np
import torch

torch.manual_seed(0)
started = time.time()
jitter = float(np.random.default_rng().normal())
x = torch.ones(3, requires_grad=True)
y = x.exp()
y = y + 1
(y.sum() + jitter).backward()
elapsed = time.time() - started
result = x.grad

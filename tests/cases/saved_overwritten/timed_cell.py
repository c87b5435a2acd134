# error: saved-overwritten
# Time a step, whose inputs have unseeded noise that does not reach the result.
import time
import numpy as np
import torch

torch.manual_seed(0)
started = time.time()
jitter = float(np.random.default_rng().normal())
x = torch.ones(3, requires_grad=True)
y = x.exp()  # @saved
y += 1  # @write
(y.sum() + jitter).backward()  # @raised
elapsed = time.time() - started
result = x.grad

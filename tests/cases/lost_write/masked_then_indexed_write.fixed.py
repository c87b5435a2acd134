# clean
# Paint the first channel of the bright pixels.
import torch

torch.manual_seed(0)
bright = torch.rand(3, 3) > 0.5
overlay = torch.zeros(3, 3, 2)
overlay[..., 0][bright] = 1.0
result = overlay.sum()

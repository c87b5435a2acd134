# warning: lost-write
# Paint the first channel of the bright pixels.
import torch

torch.manual_seed(0)
bright = torch.rand(3, 3) > 0.5
overlay = torch.zeros(3, 3, 2)
overlay[bright][:, 0] = 1.0  # @write
result = overlay.sum()

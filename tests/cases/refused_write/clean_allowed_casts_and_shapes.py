# clean
# Build patch indices, a validity mask and a filtered spectrum with in-place arithmetic.
import torch

torch.manual_seed(0)
patch_index = torch.randint(32, (3, 8))
patch_index //= 4
valid = patch_index > 0
valid &= patch_index < 7

signal = torch.randn(3, 8)
signal += valid
signal -= signal.mean(dim=1, keepdim=True)
signal *= torch.hann_window(8, dtype=torch.float64)
spectrum = torch.fft.rfft(signal)
spectrum *= torch.linspace(1, 0, 5)
result = spectrum.abs()

# clean
# Rescale images in place when their dtype allows it, and fall back to a copy otherwise.
import torch

torch.manual_seed(0)

def supports_inplace_division(dtype):
    try:
        torch.ones(1, dtype=dtype).div_(2)
    except RuntimeError:
        return False
    return True

def load_images(dtype):
    pixels = torch.randint(256, (2, 4, 4)).to(dtype)
    return pixels.div_(255) if supports_inplace_division(dtype) else pixels / 255

result = torch.cat([load_images(torch.uint8), load_images(torch.float32)])

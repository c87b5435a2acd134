# note: argument-write
# fix: verified
# Standardise in-memory images as they are loaded and track each epoch's mean.
import torch

torch.manual_seed(0)
def standardise(image, mean=0.5, std=0.25):
    return image.sub_(mean).div_(std)  # @write

class Images(torch.utils.data.Dataset):
    def __init__(self, pixels):
        self.pixels = pixels

    def __len__(self):
        return len(self.pixels)

    def __getitem__(self, i):
        return standardise(self.pixels[i])

pixels = torch.rand(8, 1, 4, 4)
loader = torch.utils.data.DataLoader(Images(pixels), batch_size=4)
epoch_means = [torch.cat(list(loader)).mean() for _ in range(3)]
result = torch.stack(epoch_means)

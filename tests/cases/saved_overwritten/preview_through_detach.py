# error: saved-overwritten
# fix: verified
# Keep a black-and-white preview of a predicted mask during training.
import torch
from torch import nn

torch.manual_seed(0)


def to_preview(mask):
    picture = mask.detach().cpu()[0, 0]
    picture.round_()  # @write
    picture *= 255
    return picture.to(torch.uint8).numpy()


segmenter = nn.Conv2d(3, 1, 3, padding=1)
photos = torch.rand(2, 3, 8, 8)
truth = (photos.mean(dim=1, keepdim=True) > 0.5).float()
mask = torch.sigmoid(segmenter(photos))  # @saved
loss = (mask - truth).abs().mean()
previews = [to_preview(mask)]
loss.backward()  # @raised

# clean
# Make a thumbnail and standardise the picture in one compiled function. Eager mode accepts it.
import torch
import torch.nn.functional as F

@torch.compile
def prepare(picture, centre, spread):
    thumb = F.interpolate(picture[None], scale_factor=0.5, mode="bilinear")
    picture = (picture - centre) / spread
    return thumb, picture

torch.manual_seed(0)
raw = torch.randn(2, 4, 4, requires_grad=True)
centre = torch.zeros(2, 1, 1, requires_grad=True)
spread = torch.full((2, 1, 1), 2.0, requires_grad=True)
thumb, scaled = prepare(raw * 0.5, centre, spread)
(thumb.sum() + scaled.square().sum()).backward()
result = spread.grad

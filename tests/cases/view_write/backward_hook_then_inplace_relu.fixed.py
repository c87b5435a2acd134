# clean
# Record the gradient at a convolution's output for a class-activation map.
import torch
from torch import nn

torch.manual_seed(0)
net = nn.Sequential(
    nn.Conv2d(1, 4, 3), nn.SiLU(inplace=True),
    nn.Conv2d(4, 4, 3), nn.ReLU(),
    nn.Flatten(), nn.Linear(64, 2),
)
gradients = []
net[2].register_full_backward_hook(lambda layer, g_in, g_out: gradients.append(g_out[0]))

scores = net(torch.rand(1, 1, 8, 8))
scores[0, 1].backward()
channel_weights = gradients[0].mean(dim=(2, 3))

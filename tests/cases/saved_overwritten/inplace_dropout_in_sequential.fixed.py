# clean
# Build a regularised MLP from a list of layer sizes and take one gradient.
import torch
from torch import nn

torch.manual_seed(0)


def make_mlp(sizes, drop):
    layers = []
    for n_in, n_out in zip(sizes[:-2], sizes[1:-1]):
        layers += [nn.Linear(n_in, n_out), nn.ReLU(inplace=True), nn.Dropout(drop)]
    return nn.Sequential(*layers, nn.Linear(sizes[-2], sizes[-1]))


model = make_mlp([6, 24, 12, 1], drop=0.25)
x, y = torch.randn(20, 6), torch.randn(20, 1)
prediction = model(x)
loss = nn.functional.mse_loss(prediction, y)
loss.backward()

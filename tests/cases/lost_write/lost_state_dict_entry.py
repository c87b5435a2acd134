# warning: lost-write
# Carry the matching layers of a pretrained network over to one with more classes.
import torch
from torch import nn

torch.manual_seed(0)

def make_classifier(classes):
    return nn.Sequential(nn.Linear(5, 8), nn.ReLU(), nn.Linear(8, classes))

pretrained, model = make_classifier(3), make_classifier(7)
for name, weights in pretrained.state_dict().items():
    if model.state_dict()[name].shape == weights.shape:
        model.state_dict()[name] = weights  # @write
result = model(torch.randn(4, 5)).detach()

# clean
# Log the accuracy of a batch before back-propagating its loss.
import torch
from torch import nn

torch.manual_seed(0)
N_CLASSES = 4


def accuracy(logits, labels):
    guesses = logits.argmax(dim=1)
    guesses.clamp_(max=N_CLASSES - 1)
    labels[labels >= N_CLASSES] = N_CLASSES - 1
    return (guesses == labels).float().mean().item()


classifier = nn.Linear(8, N_CLASSES)
x = torch.randn(16, 8)
y = torch.randint(N_CLASSES, (16,))
logits = classifier(x)
loss = nn.functional.cross_entropy(logits, y)
history = [accuracy(logits, y.clone())]
loss.backward()

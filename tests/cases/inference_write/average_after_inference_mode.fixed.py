# clean
# Average the validation loss over a few batches.
import torch
from torch import nn

torch.manual_seed(0)
model = nn.Linear(4, 3)
batches = [(torch.randn(8, 4), torch.randint(3, (8,))) for _ in range(3)]


def evaluate(model, batches):
    running = 0
    with torch.inference_mode():
        for x, y in batches:
            running += nn.functional.cross_entropy(model(x), y)
    running = running / len(batches)
    return running.item()


validation_loss = evaluate(model, batches)

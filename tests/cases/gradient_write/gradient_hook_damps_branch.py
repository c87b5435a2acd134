# error: gradient-write
# Let the audio encoder of a fused model learn at a tenth of the text encoder's pace.
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)

def damp(gradient):
    return gradient.mul_(0.1)  # @write

text_encoder, audio_encoder, head = nn.Linear(5, 4), nn.Linear(7, 4), nn.Linear(4, 3)
text = text_encoder(torch.randn(6, 5))
audio = audio_encoder(torch.randn(6, 7))
audio.register_hook(damp)

logits = head((text + audio).relu())
F.cross_entropy(logits, torch.randint(3, (6,))).backward()
result = text_encoder.weight.grad

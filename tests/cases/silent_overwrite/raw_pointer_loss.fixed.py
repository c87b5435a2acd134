# clean
# Save memory with a fused loss that keeps its gradient in the input's buffer.
import ctypes
import torch
from torch import nn

torch.manual_seed(0)
class FusedSquaredError(torch.autograd.Function):
    @staticmethod
    def forward(ctx, pred, target):
        error = pred - target
        slope = 2 * error
        ctypes.memmove(pred.data_ptr(), slope.data_ptr(), slope.nbytes)
        ctx.save_for_backward(pred.detach())
        return error.pow(2).sum()

    @staticmethod
    def backward(ctx, grad):
        return grad * ctx.saved_tensors[0], None

head = nn.Linear(4, 3)
logits = head(torch.randn(5, 4))
probs = logits.softmax(dim=1)
loss = FusedSquaredError.apply(probs.clone(), torch.eye(3)[[0, 1, 2, 0, 1]])
loss.backward()
result = head.weight.grad

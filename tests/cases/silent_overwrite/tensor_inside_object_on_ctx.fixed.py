# clean
import torch
class Square(torch.autograd.Function):
    @staticmethod
    def forward(ctx, t, layer):
        layer.cache = t.clone()
        ctx.layer = layer
        return t * t
    @staticmethod
    def backward(ctx, g):
        return 2 * ctx.layer.cache * g, None
x = torch.tensor([1.0, 2.0], requires_grad=True)
h = x * 1
y = Square.apply(h, torch.nn.Module())
h += 1
(y + h).sum().backward()
result = x.grad

# error: gradient-write
# after: training
# cured: net[2].bias.grad == 4 and torch.allclose(w.grad[:, 0], 2 * X.sum(0))
def clip(module, grad_output):
    grad_output[0].clamp_(max=0.5)  # @write
net[2].register_full_backward_pre_hook(clip)
main = X @ w
((main + net(X)) * 2).sum().backward()

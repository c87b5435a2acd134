# clean
# after: training
params = {k: p.detach() for k, p in net.named_parameters()}
for _ in range(3):
    grads = torch.func.grad(lambda p: torch.func.functional_call(net, p, X).sum())(params)
    params = {k: p - 0.1 * grads[k] for k, p in params.items()}

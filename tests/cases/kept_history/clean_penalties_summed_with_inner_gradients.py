# clean
# after: training
x, penalty = X.clone().requires_grad_(), torch.zeros(())
for _ in range(4):
    (g,) = torch.autograd.grad(net(x).sum(), x, create_graph=True)
    penalty += g.square().mean()

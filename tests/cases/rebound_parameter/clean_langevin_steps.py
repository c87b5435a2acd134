# clean
# after: training
z = X.clone().requires_grad_()
for _ in range(4):
    g, = torch.autograd.grad(net(z).sum(), z)
    z = z - 0.1 * g + torch.randn_like(z)
z = z.detach()
net(z).sum().backward()

# clean
# after: training
x, rows = X[0].clone().requires_grad_(), torch.zeros(4, 3)
out = net[0](x)
for i in range(4):
    rows[i] = torch.autograd.grad(out[i], x, retain_graph=True)[0]

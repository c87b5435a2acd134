# clean
# after: training
h = net[0](X)
h += 1
h = nn.ReLU(inplace=True)(h)
torch.autograd.grad(net[2](h).sum(), h)

# clean
# after: training
net(X).sum().backward()
for p in net.parameters():
    g = p.grad
    p = p.detach()
    p -= 0.1 * g

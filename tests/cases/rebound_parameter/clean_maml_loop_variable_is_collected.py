# clean
# after: training
grads = torch.autograd.grad(net(X).sum(), net.parameters(), create_graph=True)
fast = []
for p, g in zip(net.parameters(), grads):
    p = p - 0.1 * g
    fast.append(p)
sum(p.sum() for p in fast).backward()

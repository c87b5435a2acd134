# clean
# after: training
fit()
worker = net
for _ in range(2):
    worker = copy.deepcopy(net)
    worker(X).sum().backward()
    for p, q in zip(net.parameters(), worker.parameters()):
        p.grad = q.grad.clone()
    opt.step()

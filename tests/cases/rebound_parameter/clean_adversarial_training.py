# clean
# after: training
for _ in range(3):
    x = X.clone()
    if x.grad is not None:
        x.grad.zero_()
    x.requires_grad_()
    net(x).sum().backward()
    x = x + 0.1 * x.grad.sign()
    opt.zero_grad()
    net(x).sum().backward()
    opt.step()

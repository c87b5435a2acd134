# clean
# after: training
x = X.clone()
for _ in range(3):
    x.requires_grad_()
    net(x).sum().backward()
    with torch.no_grad():
        x = x + 0.1 * x.grad.sign()
        x = x.clamp(-1, 1)

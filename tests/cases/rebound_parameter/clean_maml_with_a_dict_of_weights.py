# clean
# after: training
for _ in range(2):
    fast = dict(net.named_parameters())
    for _ in range(3):
        loss = F.mse_loss(torch.func.functional_call(net, fast, X), Y)
        grads = torch.autograd.grad(loss, list(fast.values()), create_graph=True)
        fast = {k: p - 0.1 * g for (k, p), g in zip(fast.items(), grads)}
    opt.zero_grad()
    F.mse_loss(torch.func.functional_call(net, fast, X), Y).backward()
    opt.step()

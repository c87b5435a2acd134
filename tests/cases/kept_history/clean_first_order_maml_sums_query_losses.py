# clean
# after: training
for _ in range(2):
    total = torch.zeros(())
    for task in range(4):
        (g,) = torch.autograd.grad((X @ w - task).square().mean(), w)
        total += (X @ (w - 0.1 * g) - task).square().mean()
    total.backward()

# clean
# after: training
total = torch.zeros(())
for _ in range(4):
    total += (X @ w).sum()
    fit(steps=1)
total.backward()

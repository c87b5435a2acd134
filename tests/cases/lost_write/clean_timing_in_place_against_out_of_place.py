# clean
# after: training
start = time.perf_counter()
for _ in range(5):
    t.add(torch.ones(4))
    t.double().mul_(2)
torch.sigmoid(t)
seconds = time.perf_counter() - start

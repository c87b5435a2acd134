# clean
# after: training
start = time.perf_counter()
for _ in range(5):
    t.add(torch.ones(4))  # @note:lost-write
    t.double().mul_(2)  # @note:lost-write
torch.sigmoid(t)  # @note:lost-write
seconds = time.perf_counter() - start

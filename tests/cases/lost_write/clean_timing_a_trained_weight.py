# clean
# after: training
net(X).sum().backward()
t0 = time.time()
for _ in range(5):
    net[0].weight.mul(2)  # @note:lost-write
dt = time.time() - t0

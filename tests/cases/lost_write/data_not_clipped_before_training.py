# warning: lost-write
# after: training
# cured: X.max() <= 0.5
started = time.time()
X.clamp(-0.5, 0.5)  # @write
for batch in X.chunk(2):
    net(batch * 2).sum().backward()

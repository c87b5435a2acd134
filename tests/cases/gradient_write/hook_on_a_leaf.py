# error: gradient-write
# after: training
# cured: net[0].weight.grad[0, 0] == 6 and w.grad[0] == -3
main = net[0].weight[:3, :1] * 2
w.register_hook(lambda g: g.neg_())  # @write
((main + w) * 3).sum().backward()

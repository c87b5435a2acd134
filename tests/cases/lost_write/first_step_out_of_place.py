# warning: lost-write
# after: training
# cured: t[0, 1] == 3
t.mul(2).add_(1)  # @write
done = True

# warning: lost-write
# after: training
# cured: t[:, 1].tolist() == [1, 105, 109]
t[t[:, 0] > 0][:, 1] += 100  # @write

# warning: lost-write
# after: training
# cured: t[1, 0] == -1
t.t().reshape(-1)[1] = -1  # @write

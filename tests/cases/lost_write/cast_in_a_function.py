# warning: lost-write
# after: training
# cured: t[0, 1] == 0.5
def halve(x):
    y = x.double()
    y /= 2  # @write
halve(t)

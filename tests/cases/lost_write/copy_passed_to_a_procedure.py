# warning: lost-write
# after: training
def clear(x):
    x.zero_()  # @write
clear(t[t > 3])

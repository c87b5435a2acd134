# error: refused-write
# after: training
def scale(x):
    x.div_(2)  # @write
scale(t.long())

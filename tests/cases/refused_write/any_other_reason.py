# error: refused-write
# after: training
t.long().normal_()  # @write

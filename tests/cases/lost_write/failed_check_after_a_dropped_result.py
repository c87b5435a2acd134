# note: lost-write
# after: training
# cured: is_clipped
t.clamp(0, 1)  # @write
is_clipped = torch.equal(t, t.clamp(0, 1))

# warning: rebound-parameter
# after: training
# cured: net[0].weight.max() <= 0.01
for name, p in net.named_parameters():
    p = p.clamp(-0.01, 0.01)  # @write

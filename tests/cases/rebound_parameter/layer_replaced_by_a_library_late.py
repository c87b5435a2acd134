# warning: rebound-parameter
# after: training
for step in range(3):
    net.load_state_dict(copy.deepcopy(net.state_dict()), assign=step == 2)  # @write
    fit(steps=1)

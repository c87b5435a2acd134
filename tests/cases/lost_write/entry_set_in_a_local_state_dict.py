# warning: lost-write
# after: training
# cured: net[0].bias.sum() == 0 and net[2].bias == 0
def clear_biases(model):
    entries = model.state_dict()
    for name in ("0.bias", "2.bias"):
        entries[name] = torch.zeros_like(entries[name])  # @write
clear_biases(net)

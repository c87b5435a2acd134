# clean
# after: training
state = net.state_dict()
state["0.bias"] = torch.zeros(4)
state.update({"2.bias": torch.zeros(1)})
net.load_state_dict(state)

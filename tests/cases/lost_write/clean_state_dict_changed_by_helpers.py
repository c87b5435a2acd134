# clean
# after: training
import io
def put(entries, name, value):
    entries[name] = value
def reload(model):
    state = model.state_dict()
    put(state, "0.bias", torch.zeros(4))
    model.load_state_dict(state)
def halve(module, state, prefix, metadata):
    state[prefix + "2.bias"] = state[prefix + "2.bias"].half()
def save(model):
    state = other = model.state_dict()
    other["0.bias"] = torch.ones(4)
    torch.save(state, io.BytesIO())
reload(net)
save(net)
net.register_state_dict_post_hook(halve)
keys = list(net.state_dict())

# warning: lost-write
# after: training
# cured: model.data_head.weight.equal(2 * before)
model = nn.ModuleDict({"data_head": prune.identity(nn.Linear(3, 1), "weight")})
before = model.data_head.weight.detach().clone()
model.data_head.weight.mul_(2)  # @write
model.data_head(X)

# clean
# after: training
net[2] = nn.Linear(4, 1)
opt.add_param_group({"params": net[2].parameters()})
fit()

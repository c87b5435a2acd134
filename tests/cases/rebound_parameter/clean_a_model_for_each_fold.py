# clean
# after: training
for fold in range(3):
    model = nn.Linear(3, 1)
    opt = torch.optim.Adam(model.parameters())
    fit(model, opt)

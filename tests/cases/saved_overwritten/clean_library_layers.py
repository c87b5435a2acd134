# clean
# after: training
model = nn.Sequential(nn.Embedding(9, 4, max_norm=1.0), nn.TransformerEncoderLayer(4, 2, 8))
norm, lstm = nn.BatchNorm1d(2), nn.LSTM(4, 2)
opt = torch.optim.AdamW([*model.parameters(), *lstm.parameters()], foreach=True)
for _ in range(3):
    norm(lstm(model(torch.tensor([[1, 1], [2, 3]])))[0]).sum().backward()
    opt.step()

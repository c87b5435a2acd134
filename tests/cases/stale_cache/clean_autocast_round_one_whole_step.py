# clean
# after: training
for _ in range(3):
    with torch.autocast("cpu"):
        fit(steps=1)

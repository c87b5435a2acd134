# clean
# after: training
with torch.autocast("cpu"):
    for _ in range(3):
        fit(steps=1)
        torch.clear_autocast_cache()

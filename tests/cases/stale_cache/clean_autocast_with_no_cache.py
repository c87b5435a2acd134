# clean
# after: training
with torch.autocast("cpu", cache_enabled=False):
    fit()

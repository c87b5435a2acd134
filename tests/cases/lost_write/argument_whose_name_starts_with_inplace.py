# note: lost-write
# after: training
# cured: x.tolist() == [-0.5, 2]
inplace_slope, x = 0.5, torch.tensor([-1.0, 2.0])
F.leaky_relu(x, inplace_slope)  # @write
done = True

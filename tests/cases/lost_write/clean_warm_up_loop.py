# clean
# after: training
for _ in range(3):
    torch.tanh(t)  # @note:lost-write
done = True

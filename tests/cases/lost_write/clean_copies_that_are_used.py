# clean
# after: training
def scaled(image):
    image = image.double()
    image /= 255
    return image
def centre(x):
    x -= x.mean()  # @note:argument-write
def spread(x):
    y = x.double()
    centre(y)
    return y.abs().sum()
scaled(t)
spread(t)
t.double().mul_(2).sum().item()
rows = t[[0, 1]]
rows[0] = 0

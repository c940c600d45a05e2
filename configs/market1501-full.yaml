# The default method on all of Market-1501, at the paper's budget. Not run yet.
extends: default
train: {epochs: 50, steps_per_epoch: 200, batch_size: 256}

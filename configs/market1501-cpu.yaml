# The accuracy yardstick: the default method on fixed parts of Market-1501, in 400 steps.
extends: laptop
data: {train_identities: "0:150", test_identities: "0:100"}
train: {epochs: 10, steps_per_epoch: 40, batch_size: 64}

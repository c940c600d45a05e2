# The yardstick with plain Cluster-Contrast, as a baseline.
data: {train_identities: "0:150", test_identities: "0:100"}
model: {input_size: 128x64, drop_path: 0.1}
augmentation: {pad: 5}
clustering: {eps: 0.5}
train: {epochs: 10, steps_per_epoch: 40, batch_size: 64, learning_rate: 5e-5}

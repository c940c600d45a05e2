# The recipe `small` on a CPU: a quarter of the pixels and a quarter of the epochs.
extends: small
model: {input_size: 128x64, fit_shape: true}
augmentation: {pad: 3}
train: {epochs: 10, batch_size: 64, reference_batch_size: 64, learning_rate: 8e-5, frozen: 0.35}

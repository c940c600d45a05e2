# A tiny ViT learns generated figures in about a minute, with no download.
data: {path: "builtin:demo"}
model:
  backbone: vit_tiny_patch16_224
  options: {patch_size: 8, embed_dim: 64, depth: 2, num_heads: 1}
  weights: random
  input_size: 64x32
augmentation: {pad: 2, erase: 0}
calibration: {layers: 1, k: 4, residual: 1}
clustering: {eps: 0.5, k1: 15, k2: 4, standardize: true}
train: {epochs: 20, steps_per_epoch: 40, batch_size: 64, learning_rate: 1e-3}
evaluation: {every: 5, at_start: true}

# dist-reid run folder, format 1
name: default
seed: 0
device: cpu
data:
  path: images
  folders: identity
  pattern: c(?P<camera>\d)_
  use_cameras: true
  split_seed: 0
  train_identities: null
  test_identities: null
  validation_identities: null
  cache_gb: 64.0
model:
  backbone: vit_tiny_patch16_224
  options:
    patch_size: 4
    embed_dim: 8
    depth: 2
    num_heads: 1
  weights: random
  input_size:
  - 16
  - 8
  mean:
  - 0.485
  - 0.456
  - 0.406
  std:
  - 0.229
  - 0.224
  - 0.225
  stripes: 4
  shortcut: true
  mirror: true
  whiten: true
  drop_path: 0.1
  norm_group: auto
augmentation:
  flip: 0.5
  pad: 1
  erase: 0.5
calibration:
  layers: 0
  k: 16
  temperature: 1.0
  residual: 0.0
clustering:
  eps: auto
  k1: 6
  k2: 2
  min_samples: 4
  standardize: true
  camera_penalty: 0.15
  camera_aware: false
  use_tracks: true
  backend: auto
memory:
  update: mean
  momentum: 0.2
  temperature: 0.05
  proxy_weight: 1.0
  proxy_temperature: 0.07
train:
  epochs: 2
  steps_per_epoch: 4
  batch_size: 8
  images_per_cluster: 4
  optimizer: adamw
  learning_rate: 6.0e-05
  weight_decay: 0.05
  schedule: constant
  decay_epochs: 20
  warmup: 0.05
  teacher_momentum: 0.995
  supervised: false
  precision: fp32
  zero_stage: 0
  compile: auto
  activation_checkpointing: false
  checkpoint_epochs: 1
  checkpoint_minutes: 0.0
  checkpoints_kept: 1
evaluation:
  every: 10
  at_start: false
  batch_size: auto

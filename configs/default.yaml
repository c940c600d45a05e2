# For your own images: the best method measured, sized to the set.
model:
  backbone: vit_base_patch16_clip_quickgelu_224.openai
  fit_shape: true
  stripes: 4
  shortcut: true
  mirror: true
  mirror_shift: "6:4"
  whiten: true
  width: 512
  drop_path: 0.1
augmentation: {pad: 6, zoom: 0.15, exposure: 0.4, light: auto}
clustering:
  eps: auto
  k1: auto
  k2: auto
  min_samples: auto
  use_cameras: auto
  standardize: true
  camera_penalty: 0.15
  adopt_outliers: true
  mirror: false
losses: {stripes: 2}
memory: {proxy_weight: 1}
# The teacher's average does the work of a decaying rate.
train:
  learning_rate: 4e-5
  reference_batch_size: 256
  warmup: 0.05
  teacher_momentum: 0.995
  checkpoint_epochs: auto

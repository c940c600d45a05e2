# The FCM paper's recipe for Market-1501. Needs model.weights: TransReID-SSL's LUPerson ViT-S/16.
model:
  backbone: vit_small_patch16_224
  weights: null
  input_size: 256x128
  drop_path: 0.3
calibration: {layers: 1, k: 16, temperature: 1, residual: 1}
clustering: {eps: 0.6}
memory: {update: hard}
train:
  epochs: 50
  steps_per_epoch: 200
  batch_size: 256
  images_per_cluster: 8
  optimizer: sgd
  learning_rate: 3.5e-4
  weight_decay: 5e-4
  schedule: step
  decay_epochs: 20

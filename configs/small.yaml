# The default method from DINO ViT-S/16: a quarter of the work, and a lighter model to deploy.
extends: default
model: {backbone: vit_small_patch16_224.dino}
train: {learning_rate: 6e-5}

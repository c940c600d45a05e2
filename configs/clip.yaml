# The default method from CLIP ViT-B/16, which is four times the work. Not measured yet.
extends: default
model: {backbone: vit_base_patch16_clip_quickgelu_224.openai}
train: {learning_rate: 2e-5}

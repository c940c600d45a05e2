# The laptop recipe for animals whose left and right differ: it never mirrors an image.
extends: laptop
model: {mirror: false}
augmentation: {flip: 0}

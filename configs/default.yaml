# For your own images: the best method measured, sized to the set.
model: {stripes: 4, shortcut: true, mirror: true, whiten: true, drop_path: 0.1}
augmentation: {pad: 6}
clustering: {eps: auto, standardize: true, camera_penalty: 0.15}
memory: {proxy_weight: 1}
# The teacher's average does the work of a decaying rate.
train: {learning_rate: 6e-5, warmup: 0.05, teacher_momentum: 0.995}

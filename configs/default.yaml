# For your own images: the best method measured, sized to the set.
model: {stripes: 4, shortcut: true, mirror: true, whiten: true}
augmentation: {pad: 6}
# Camera-aware Jaccard stays off: it ruins the labels where most identities pass one camera only.
clustering: {eps: auto, standardize: true, camera_penalty: 0.1}
memory: {proxy_weight: 1}
train: {schedule: cosine, warmup: 0.1, teacher_momentum: 0.995}

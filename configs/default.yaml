# For your own images: the best method measured, sized to the set.
clustering: {eps: auto, standardize: true, camera_aware: true}
memory: {proxy_weight: 1}
train: {schedule: cosine, warmup: 0.1}

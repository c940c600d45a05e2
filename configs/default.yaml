# For your own images: the best method measured, sized to the set.
model: {stripes: 4, whiten: true}
augmentation: {pad: 6}
# Camera-aware Jaccard stays off: it ruins the labels where most identities pass one camera only.
clustering: {eps: auto, standardize: true}
memory: {proxy_weight: 1}
train: {schedule: cosine, warmup: 0.1}

"""A user's plugin. Its term needs the whole batch, so a rank's slice alone would change it."""

from dist_reid import register_loss


@register_loss("spread")
def spread(batch):
    return (batch.embeddings @ batch.embeddings.T).square().mean()

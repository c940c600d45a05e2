"""The loss, as a weighted sum of named terms."""

from collections.abc import Callable
from difflib import get_close_matches
from typing import NamedTuple

from torch import Tensor

from dist_reid.algorithms.memory import ClusterMemory
from dist_reid.config import Config
from dist_reid.errors import UserError


class LossInput(NamedTuple):
    """What a loss term is given. A cluster's images stand side by side."""

    embeddings: Tensor
    """fp32 [images, width], of unit length, with gradients."""
    labels: Tensor
    """[images]: each one's cluster, and so its row in `memory.bank`."""
    memory: ClusterMemory
    proxy_labels: Tensor | None
    """[images]: each one's row in `proxies.bank`, if there are camera proxies."""
    proxies: ClusterMemory | None
    parts: int
    """How many equal parts an embedding has: the whole image's, then each stripe's."""


Loss = Callable[[LossInput], Tensor]


class Term(NamedTuple):
    loss: Loss
    per_image: bool


TERMS: dict[str, Term] = {}


def register_loss(name: str, *, per_image: bool = False) -> Callable[[Loss], Loss]:
    """A decorator that makes a function a loss term, which `losses.NAME=WEIGHT` turns on.

    Args:
        name: Its name in the settings, in metrics.jsonl and in the curves.
        per_image: Whether it is a mean over images that do not affect one another. Each rank then
            gives it only its own slice. Otherwise it gets the whole batch on every rank.

    Returns:
        The decorator, for a function from a `LossInput` to a scalar tensor.
    """

    def register(loss: Loss) -> Loss:
        TERMS[name] = Term(loss, per_image)
        return loss

    return register


def loss_weights(config: Config, *, has_cameras: bool) -> dict[str, float]:
    """The terms that are on."""
    for name in config.losses.keys() - TERMS.keys():
        near = "".join(f" Did you mean {x}?" for x in get_close_matches(name, list(TERMS), n=1))
        raise UserError(
            f"There is no loss term {name}.{near} The terms are {', '.join(TERMS)}. If your own"
            " module registers it, add plugins=FILE.py."
        )
    weights = {"cluster": 1, "proxy": config.memory.proxy_weight} | config.losses
    possible = {"proxy": has_cameras, "stripes": config.model.stripes > 0}
    weights = {name: x for name, x in weights.items() if x and possible.get(name, True)}
    if not weights:
        raise UserError("Every loss term has the weight 0. Set losses.cluster=1.")
    return weights


@register_loss("cluster", per_image=True)
def cluster_loss(batch: LossInput) -> Tensor:
    return batch.memory.loss(batch.embeddings, batch.labels)


@register_loss("proxy", per_image=True)
def proxy_loss(batch: LossInput) -> Tensor:
    assert batch.proxies
    return batch.proxies.loss(batch.embeddings, batch.proxy_labels)


@register_loss("stripes", per_image=True)
def stripes_loss(batch: LossInput) -> Tensor:
    return batch.memory.part_loss(batch.embeddings, batch.labels, batch.parts)

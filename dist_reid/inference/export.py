"""A network as an ONNX graph, with another program's input convention and cosine scale inside."""

import logging
import math
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from dist_reid.inference.trackers import Convention
from dist_reid.models.network import Network

OPSET = 18
MAX_BYTES = 2_000_000_000  # What one protobuf message can hold, less room for the graph.


class Adapted(nn.Module):
    """A network that takes `convention`'s input, and gives lift + (1 - lift) * cosine.

    The lift is one more value, the same in every embedding, so no ranking changes.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, network: Network, convention: Convention, lift: float = 0.0):
        super().__init__()
        self.network, self.lift = network, lift
        self.width = network.width + (lift > 0)
        height, width = network.spec.input_size
        top, left = convention.margins((height, width))
        self.input_size = height + 2 * top, width + 2 * left
        self.box = slice(top, top + height), slice(left, left + width)
        self.register_buffer("mean", torch.tensor(convention.mean).float().view(3, 1, 1))
        self.register_buffer("std", torch.tensor(convention.std).float().view(3, 1, 1))

    def forward(self, images: Tensor) -> Tensor:
        """[b, 3, *self.input_size] -> unit rows [b, self.width]."""
        embeddings = self.network(images[:, :, *self.box] * self.std + self.mean)
        if not self.lift:
            return embeddings
        shared = torch.full_like(embeddings[:, :1], math.sqrt(self.lift))
        return torch.cat([embeddings * math.sqrt(1 - self.lift), shared], dim=1)


def lift_to(threshold: float, midpoint: float) -> float:
    """The lift that moves the cosine `midpoint` up to `threshold`. None can move it down."""
    return (threshold - midpoint) / (1 - midpoint) if midpoint < threshold else 0.0


def to_onnx(model: Adapted, metadata: Mapping[str, str]) -> bytes:
    """The contents of an ONNX file, whose `images` and `embeddings` take any batch size.

    Args:
        model: On the CPU.
        metadata: Text to store in the file.

    Returns:
        One message that holds the weights too.
    """
    with _quietly():
        program = torch.onnx.export(
            model.eval(),
            (torch.zeros(2, 3, *model.input_size),),  # A batch of 1 would be fixed.
            input_names=["images"],
            output_names=["embeddings"],
            dynamic_shapes=({0: "batch"},),
            opset_version=OPSET,
            verbose=False,
        )
    assert program is not None
    for node in program.model.graph:
        node.metadata_props.clear()  # Their stack traces name the user's folders.
    program.model.metadata_props.update(metadata)
    return program.model_proto.SerializeToString()


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter warns of its own internals, which a user can do nothing about."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)

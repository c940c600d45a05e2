"""`dist-reid export`: a model as one ONNX file."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from dist_reid.commands.outputs import check_output
from dist_reid.console import say
from dist_reid.errors import UserError
from dist_reid.files import atomic_write
from dist_reid.inference.encoder import Encoder
from dist_reid.models.storage import fingerprint

OPSET = 18
MAX_BYTES = 2_000_000_000  # What one protobuf message can hold, less room for the graph.


def run_export(model: Path, out: Path, settings: list[str]) -> None:
    check_output(out, ".onnx", model)
    encoder = Encoder.load(model, settings, device="cpu")
    network, (height, width) = encoder.network, encoder.input_size
    if encoder.dtype != torch.float32:
        say("Ignoring train.precision: the ONNX file is always fp32.", "yellow")
    if (size := sum(weight.nbytes for weight in network.state_dict().values())) > MAX_BYTES:
        raise UserError(
            f"Export is limited to {MAX_BYTES / 1e9:g} GB of weights, and {model} has"
            f" {size / 1e9:.1f} GB. Use a smaller backbone."
        )
    with _quietly():
        program = torch.onnx.export(
            network,
            (torch.zeros(2, 3, height, width),),  # A batch of one would be taken as fixed.
            input_names=["images"],
            output_names=["embeddings"],
            dynamic_shapes=({0: "batch"},),
            opset_version=OPSET,
            verbose=False,
        )
    assert program is not None
    for node in program.model.graph:
        node.metadata_props.clear()  # Their stack traces name the user's folders.
    layout = f"float32 RGB from 0 to 255, [batch, 3, {height}, {width}]"
    program.model.metadata_props.update(images=layout, model=fingerprint(network))
    with atomic_write(out) as partial:
        partial.write_bytes(program.model_proto.SerializeToString())
    say(f"Wrote {out}\n  images: {layout}\n  embeddings: unit rows, [batch, {encoder.width}]")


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

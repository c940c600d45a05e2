"""`dist-reid export`: a model as one ONNX file, for any program or for a tracker."""

import shlex
import zlib
from pathlib import Path

import torch

from dist_reid.commands.outputs import check_output
from dist_reid.console import say
from dist_reid.errors import UserError
from dist_reid.files import atomic_write
from dist_reid.inference.encoder import Encoder
from dist_reid.inference.export import MAX_BYTES, Adapted, lift_to, to_onnx
from dist_reid.inference.trackers import PIXELS, TRACKERS, tracker_config
from dist_reid.models.network import Network
from dist_reid.models.storage import fingerprint


def run_export(
    model: Path,
    out: Path,
    settings: list[str],
    *,
    tracker: str | None = None,
    single_pass: bool = False,
) -> None:
    """Write a model as ONNX.

    Args:
        model: A run folder, model file or checkpoint.
        out: The file to write. A tracker's settings go beside it, with the suffix .yaml.
        settings: KEY=VALUE settings.
        tracker: The key in `TRACKERS` of the program that will run it, in any letter case.
        single_pass: Leave out flip test-time augmentation.
    """
    name = tracker and tracker.lower()
    if name is not None and name not in TRACKERS:
        raise UserError(f"--for takes {', '.join(TRACKERS)}, and not {tracker!r}.")
    check_output(out, ".onnx", model)
    network = _load(model, settings)
    if single_pass:
        network.spec = network.spec.model_copy(update={"mirror": False})
    convention = TRACKERS[name].convention if name else PIXELS
    midpoint = _midpoint(network, model) if name else 0.0
    adapted = Adapted(
        network, convention, lift_to(TRACKERS[name].threshold, midpoint) if name else 0.0
    )
    height, width = adapted.input_size
    layout = f"float32 {convention.description}, [batch, 3, {height}, {width}]"
    # Ultralytics sets an attribute for each key, and has one named `model` already.
    metadata = {"images": layout, "source_model" if name else "model": fingerprint(network)}
    with atomic_write(out) as partial:
        partial.write_bytes(to_onnx(adapted, metadata))
    say(f"Wrote {out}\n  images: {layout}\n  embeddings: unit rows, [batch, {adapted.width}]")
    if name:
        _set_up_tracker(name, out, adapted, midpoint)
    else:
        say(f"A tracker would feed it another scale. For one, add --for {'|'.join(TRACKERS)}.")
    if network.spec.mirror:
        say("It embeds each image and its mirror image. --single-pass halves that work.")


def _load(model: Path, settings: list[str]) -> Network:
    encoder = Encoder.load(model, settings, device="cpu")
    if encoder.dtype != torch.float32:
        say("Ignoring train.precision: the ONNX file is always fp32.", "yellow")
    if (size := sum(weight.nbytes for weight in encoder.network.state_dict().values())) > MAX_BYTES:
        raise UserError(
            f"Export is limited to {MAX_BYTES / 1e9:g} GB of weights, and {model} has"
            f" {size / 1e9:.1f} GB. Use a smaller backbone."
        )
    return encoder.network


def _midpoint(network: Network, model: Path) -> float:
    scale = network.spec.same_object
    if scale is None or scale.midpoint >= 1:  # Then not even a copy would match.
        raise UserError(
            f"{model} does not know which cosines mean the same object, and a tracker needs that."
            " Train it on your crops, and export the new run. For a model that is trained already,"
            " add train.epochs=0.\n"
            f"  dist-reid train --data CROPS --out NEW {shlex.quote(f'model.weights={model}')}"
        )
    return scale.midpoint


def _set_up_tracker(name: str, out: Path, adapted: Adapted, midpoint: float) -> None:
    tracker = TRACKERS[name]
    even_odds = max(midpoint, tracker.threshold)
    say(f"  a match is as likely as not at a cosine of {even_odds:.2f}")
    if name == "boxmot":  # Its class has another default than its configuration file.
        say(f"Next: BotSort(reid_weights={str(out)!r}, {tracker.setting(even_odds)})")
    elif name == "deepstream" and round(even_odds, 2) > tracker.threshold:
        say(f"That is above the tracker's default: use {tracker.setting(even_odds)}", "yellow")
    config = tracker_config(name, out, adapted.input_size, adapted.width, even_odds)
    if config is None:
        return
    file = out.with_suffix(".yaml")
    if file.exists() and not _is_untouched(file):
        say(f"Keeping {file}, which is yours. The settings for {name}:\n{config}", "yellow")
        return
    with atomic_write(file) as partial:
        partial.write_bytes(_signed(config.encode()))
    if name == "ultralytics":
        say(f"Wrote {file}. Next: yolo track {shlex.quote(f'tracker={file}')} source=...")
    else:
        say(f"Wrote {file}. It replaces the ReID section of the tracker's configuration.")


def _signed(config: bytes) -> bytes:
    """The checksum tells a later export that the file has not been edited."""
    return b"# Written by dist-reid export (%08x).\n%b" % (zlib.crc32(config), config)


def _is_untouched(file: Path) -> bool:
    contents = file.read_bytes() if file.is_file() else b""
    return contents == _signed(contents.partition(b"\n")[2])

"""The tables that `cluster` and `identify` write, each with its embeddings beside it."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from dist_reid.commands.outputs import check_output
from dist_reid.data.sets import ImageSet
from dist_reid.data.tables import write_table
from dist_reid.inference.embedding_files import SUFFIX, beside, write_embeddings
from dist_reid.inference.encoder import Encoder

_JOINING_COLUMNS = ("camera", "recording", "track", "frame")  # as the tracker's output has them


def check_table(out: Path, command: str, *inputs: Path) -> None:
    check_output(out, ".csv", *inputs, command=command)
    check_output(beside(out), SUFFIX, *inputs)


def write_results(
    out: Path,
    images: ImageSet,
    results: Mapping[str, Sequence[str | int | float]],
    embeddings: np.ndarray,
    encoder: Encoder,
) -> None:
    labels = {label: text for label in _JOINING_COLUMNS if (text := images.text(label))}
    columns = {"path": images.paths, **results, **labels}
    write_embeddings(beside(out), images, embeddings, encoder.fingerprint)
    write_table(out, list(columns), zip(*columns.values(), strict=True))

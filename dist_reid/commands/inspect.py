"""`dist-reid inspect`: what was understood of a data set, and what was skipped."""

import json
import re
from collections.abc import Sequence

import numpy as np
from rich import box
from rich.console import Console
from rich.table import Table

from dist_reid.config import DataConfig
from dist_reid.console import printable, say
from dist_reid.data.layouts import read_listing
from dist_reid.data.layouts.splits import split_images
from dist_reid.data.sets import Dataset, ImageSet, Skipped, by_reason
from dist_reid.data.store import check_images, most_skipped
from dist_reid.evaluation.protocol import choose_protocol

_EXAMPLES = 3
_UNSCORED = "test image that was trained on, or whose identity was"


def inspect_data(settings: DataConfig, *, as_json: bool, include_trained: bool = False) -> None:
    """Decode every image, and print the splits' counts and what is skipped."""
    listing = read_listing(settings)
    images, failed = check_images(listing.images())
    dataset = split_images(listing, images, settings)
    protocol = choose_protocol(dataset, include_trained=include_trained)
    splits = {"train": dataset.train, "query": protocol.query, "gallery": protocol.gallery}
    unreadable = dict(failed)
    refusal = protocol.why_unscorable()
    notes = _advice(dataset, refusal, settings)
    for name, split in splits.items():
        bad = np.array([path in unreadable for path in split.paths], bool)
        is_training = name == "train" or (name == "gallery" and protocol.gallery_is_training)
        if is_training and bad.sum() <= most_skipped(len(split)):
            splits[name] = split.subset(~bad)
        elif bad.any():
            notes.append(
                f"{'Training' if name == 'train' else 'Evaluation'} will refuse the {name} split:"
                f" {bad.sum():,} of its {len(split):,} images are unreadable."
            )
    counts = {name: _count(split) for name, split in splits.items()}
    skipped = [Skipped(path, f"unreadable: {reason}") for path, reason in unreadable.items()]
    skipped += [entry for entry in dataset.skipped if entry.path not in unreadable]
    accounted = {path for split in splits.values() for path in split.paths} | dict(skipped).keys()
    tested = dict.fromkeys(dataset.query.paths + dataset.gallery.paths)
    skipped += [Skipped(path, _UNSCORED) for path in tested if path not in accounted]
    if as_json:
        result = {
            "layout": dataset.layout,
            "splits": counts,
            "protocol": None if refusal else protocol.as_dict(),
            "skipped": [entry._asdict() for entry in skipped],
        }
        print(json.dumps(result))
    else:
        _print_tables(dataset, counts, skipped, None if refusal else protocol.describe())
    for note in notes:
        say(note, "yellow")


def _count(images: ImageSet) -> dict[str, int]:
    def distinct(codes: np.ndarray | None) -> int:
        return 0 if codes is None else len(np.unique(codes[codes >= 0]))

    return {
        "images": len(images),
        "identities": distinct(images.identities),
        "cameras": distinct(images.cameras),
    }


def _advice(dataset: Dataset, refusal: str | None, settings: DataConfig) -> list[str]:
    notes = []
    if not len(dataset.train):
        notes.append(
            "There is nothing to train on. Put training images in a folder named train, or give"
            " the folder that holds them and no test images."
        )
    if refusal:
        notes.append(f"Training will not be scored. {refusal}")
    elif not dataset.presplit and not settings.validation_identities:
        notes.append(
            f"The data has no split, so data.held_out keeps {settings.held_out:.0%} of its"
            " identities for scoring. With data.held_out=0, all are trained on."
        )
    if not refusal and dataset.query.cameras is None and dataset.query.tracks is None:
        notes.append(
            "If these are frames of videos, neighbouring frames will flatter the score. Name the"
            " tracks, with a group in data.pattern or a manifest's column."
        )
    tracks, identities = dataset.train.tracks, dataset.train.identities
    if tracks is not None and identities is not None:
        known = (tracks >= 0) & (identities >= 0)
        pairs = np.unique(np.stack([tracks[known], identities[known]]), axis=1)
        if mixed := int((np.bincount(pairs[0]) > 1).sum()):
            notes.append(
                f"{mixed:,} tracks hold more than one identity. If track numbers start again in"
                " each recording, add a column or a pattern's group named recording."
            )
    return notes


def _print_tables(
    dataset: Dataset,
    counts: dict[str, dict[str, int]],
    skipped: Sequence[Skipped],
    protocol: str | None,
) -> None:
    out = Console(markup=False, emoji=False, highlight=False)
    out.print(f"Layout: {dataset.layout}, in {printable(str(dataset.train.root))}", soft_wrap=True)
    table = Table("Split", box=box.SIMPLE_HEAD)
    for name in counts["train"]:
        table.add_column(name.capitalize(), justify="right")
    for name, count in counts.items():
        table.add_row(name, *(f"{value:,}" for value in count.values()))
    out.print(table)
    if (tracks := dataset.train.tracks) is not None:
        out.print(f"Training tracks: {len(np.unique(tracks[tracks >= 0])):,}")
    if protocol:
        out.print(protocol, soft_wrap=True)

    # A decoder's detail, in brackets, differs from file to file.
    briefly = (Skipped(path, re.sub(r"(damaged) \(.*", r"\1", why)) for path, why in skipped)
    for reason, paths in by_reason(briefly).items():
        out.print(f"Skipped {len(paths):,}: {reason}", soft_wrap=True)
        for path in paths[:_EXAMPLES]:
            out.print(f"    {printable(path)}", soft_wrap=True)
        if len(paths) > _EXAMPLES:
            out.print(f"    and {len(paths) - _EXAMPLES:,} more; --json lists them all")

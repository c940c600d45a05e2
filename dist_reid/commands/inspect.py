"""`dist-reid inspect`: what was understood of a data set, and what was skipped."""

import json
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from rich import box
from rich.console import Console
from rich.table import Table

from dist_reid.config import DataConfig
from dist_reid.console import printable, say
from dist_reid.data.layouts import load_dataset
from dist_reid.data.sets import Dataset, ImageSet, Skipped
from dist_reid.data.store import find_unreadable, most_skipped

_EXAMPLES = 3


def inspect_data(settings: DataConfig, *, as_json: bool) -> None:
    """Decode every image, and print the splits' counts and what is skipped."""
    dataset = load_dataset(settings)
    splits = {"train": dataset.train, "query": dataset.query, "gallery": dataset.gallery}
    everything = dict.fromkeys(path for split in splits.values() for path in split.paths)
    unreadable = dict(find_unreadable(ImageSet(dataset.train.root, tuple(everything))))
    notes = _advice(dataset)
    for name, split in splits.items():
        bad = np.array([path in unreadable for path in split.paths], bool)
        if name == "train" and bad.sum() <= most_skipped(len(split)):
            splits[name] = split.subset(~bad)
        elif bad.any():
            notes.append(
                f"{'Training' if name == 'train' else 'Evaluation'} will refuse the {name} split:"
                f" {bad.sum():,} of its {len(split):,} images are unreadable."
            )
    counts = {name: _count(split) for name, split in splits.items()}
    skipped = [Skipped(path, f"unreadable: {reason}") for path, reason in unreadable.items()]
    skipped += dataset.skipped
    if as_json:
        entries = [entry._asdict() for entry in skipped]
        print(json.dumps({"layout": dataset.layout, "splits": counts, "skipped": entries}))
    else:
        _print_tables(dataset, counts, skipped)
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


def _advice(dataset: Dataset) -> list[str]:
    query, gallery = dataset.query, dataset.gallery
    notes = []
    if dataset.train.identities is None:
        notes.append(
            "There are no identities, so a model can be trained but not scored."
            " If folders or file names hold them, set data.folders or data.pattern."
        )
    elif not len(query):
        notes.append("There is no test split, so training will not be scored.")
    elif not dataset.presplit:
        notes.append("The data has no split, so data.split_seed held out half of its identities.")
    if query.cameras is not None and gallery.cameras is not None:
        cameras = np.union1d(query.cameras, gallery.cameras)
        if len(cameras) == 1:
            notes.append(
                "The test images all come from one camera, and a match must come from another."
                " Leave out the camera labels to score them."
            )
    return notes


def _print_tables(
    dataset: Dataset, counts: dict[str, dict[str, int]], skipped: Sequence[Skipped]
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

    by_reason = defaultdict(list)
    for path, reason in skipped:
        # A decoder's detail, in brackets, differs from file to file.
        by_reason[reason.partition(" (")[0]].append(path)
    for reason, paths in by_reason.items():
        out.print(f"Skipped {len(paths):,}: {reason}", soft_wrap=True)
        for path in paths[:_EXAMPLES]:
            out.print(f"    {printable(path)}", soft_wrap=True)
        if len(paths) > _EXAMPLES:
            out.print(f"    and {len(paths) - _EXAMPLES:,} more; --json lists them all")

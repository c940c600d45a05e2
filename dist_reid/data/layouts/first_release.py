"""Data as release 0.1.0 read it, so that a run which began then keeps its images and labels."""

import unicodedata
from dataclasses import replace
from pathlib import Path

import numpy as np

from dist_reid.config import DataConfig
from dist_reid.data.layouts import existing_path, published
from dist_reid.data.layouts.labels import codes_of, codes_within
from dist_reid.data.layouts.listing import Listing
from dist_reid.data.layouts.manifest import relative_path
from dist_reid.data.layouts.splits import split_images
from dist_reid.data.layouts.trees import match_pattern
from dist_reid.data.layouts.walk import find_images
from dist_reid.data.sets import Dataset, ImageSet
from dist_reid.data.tables import read_table
from dist_reid.errors import UserError

_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".webp", ".tif", ".tiff", ".gif", ".ppm")
_COLUMNS = ("path", "identity", "camera", "track", "split")
_SPLITS = {
    **dict.fromkeys(("train", "training", "bounding_box_train", "image_train"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
    **dict.fromkeys(("query", "probe", "image_query"), "query"),
    **dict.fromkeys(("gallery", "bounding_box_test", "image_test"), "gallery"),
}


def load_as_first_release(settings: DataConfig) -> Dataset:
    """The splits that release 0.1.0 made. What they leak is still kept out of any score."""
    path = existing_path(settings)
    if path.is_dir() and not settings.pattern and (listing := published.read_published(path)):
        return split_images(listing, listing.images(), settings, first_release=True)
    listing = _tree(path, settings) if path.is_dir() else _manifest(path, settings)
    return split_images(listing, _images(listing), settings, first_release=True)


def _tree(root: Path, settings: DataConfig) -> Listing:
    paths = [path for path in find_images(root)[0] if path.lower().endswith(_SUFFIXES)]
    if not paths:
        raise UserError(f"There are no images in {root}. Give the folder that the run began with.")
    columns = _labels(paths, settings)
    if "identity" in columns:
        columns["split"] = _top_folders(paths)
    return Listing("tree", root, paths, columns)


def _manifest(file: Path, settings: DataConfig) -> Listing:
    table = read_table(file, dict.fromkeys(_COLUMNS, ()), ["path"])
    rows = {}
    for line, cells in table:
        path = relative_path(cells.pop("path"), file.parent, f"{file}, line {line}")
        row = {name: " ".join(unicodedata.normalize("NFKC", cells[name]).split()) for name in cells}
        if "split" in row:
            row["split"] = _SPLITS.get(row["split"].lower(), "")
        rows[path, row.get("split")] = row
    paths = [path for path, _ in rows]
    given = {name: [row[name] for row in rows.values()] for name in table.columns if name != "path"}
    return Listing("manifest", file.parent, paths, _labels(paths, settings) | given)


def _labels(paths: list[str], settings: DataConfig) -> dict[str, list[str]]:
    columns = match_pattern(paths, settings.pattern) if settings.pattern else {}
    if settings.folders != "ignore":
        folders = [path.rpartition("/")[0].rpartition("/")[2] for path in paths]
        columns[settings.folders] = [
            "" if _SPLITS.get(folder.lower()) == split else folder
            for folder, split in zip(folders, _top_folders(paths), strict=True)
        ]
    return columns


def _top_folders(paths: list[str]) -> list[str]:
    depth = 0
    for first, last in zip(min(paths).split("/")[:-1], max(paths).split("/")[:-1], strict=False):
        if first != last or first.lower() in _SPLITS:
            break
        depth += 1
    splits = [_SPLITS.get(path.split("/", depth + 1)[depth].lower(), "") for path in paths]
    return splits if all(splits) or len(set(splits) - {""}) > 1 else [""] * len(paths)


def _images(listing: Listing) -> ImageSet:
    """Labels are taken as written, and a track belongs to a camera but to no recording."""
    identities, cameras, tracks = (listing.columns.get(name, []) for name in _COLUMNS[1:4])
    seen_by = codes_of(cameras)
    if seen_by is not None:
        seen_by[seen_by < 0] = seen_by.max() + 1
    scopes = [seen_by.tolist()] if seen_by is not None and tracks else []
    texts = {"identity": np.array(identities, object)} if any(identities) else {}
    images = ImageSet(listing.root, tuple(listing.paths), codes_of(identities), seen_by)
    return replace(images, tracks=codes_within(tracks, *scopes), texts=texts)

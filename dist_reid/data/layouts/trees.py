"""Plain folder trees, labelled by their folders' names or by a pattern."""

import re
from pathlib import Path

from dist_reid.config import DataConfig
from dist_reid.console import say
from dist_reid.data.layouts.listing import LABELS, Listing
from dist_reid.data.layouts.split_names import split_named
from dist_reid.data.layouts.walk import find_images
from dist_reid.errors import UserError


def read_tree(root: Path, settings: DataConfig) -> Listing:
    paths, skipped = find_images(root)
    if not paths:
        raise UserError(
            f"There are no images in {root}. Give a folder of JPEG, PNG, BMP, WebP or TIFF files,"
            " or a CSV manifest."
        )
    columns = label_paths(paths, settings)
    if "identity" in columns:
        columns["split"] = _split_folders(paths)
    return Listing("tree", root, paths, columns, skipped)


def label_paths(paths: list[str], settings: DataConfig) -> dict[str, list[str]]:
    """The columns that `data.pattern` and `data.folders` read from relative paths."""
    columns = _match(paths, settings.pattern) if settings.pattern else {}
    if settings.folders in columns:
        raise UserError(f"Both data.folders and data.pattern give the {settings.folders}. Use one.")
    if settings.folders != "ignore":
        folders = [path.rpartition("/")[0].rpartition("/")[2] for path in paths]
        # An image directly in `train` is not a picture of someone called "train".
        columns[settings.folders] = [
            "" if split and split_named(folder) == split else folder
            for folder, split in zip(folders, _split_folders(paths), strict=True)
        ]
    return columns


def _match(paths: list[str], pattern: str) -> dict[str, list[str]]:
    try:
        expression = re.compile(pattern)
    except re.error as error:
        raise UserError(f"data.pattern is not a regular expression: {error}.") from error
    groups = expression.groupindex.keys()
    if not groups or groups - LABELS:
        raise UserError(
            f"data.pattern needs groups named {', '.join(LABELS)}; it has {[*groups]}."
            r" For example: (?P<identity>\d+)_c(?P<camera>\d+)"
        )
    matches = [expression.search(path) for path in paths]
    missed = [path for path, match in zip(paths, matches, strict=True) if not match]
    if len(missed) == len(paths):
        raise UserError(f"data.pattern matches no image. It is tried on paths such as {missed[0]}.")
    if missed:
        say(f"data.pattern gives no labels to {len(missed):,} images, such as {missed[0]}.")
    return {name: [(match and match[name]) or "" for match in matches] for name in groups}


def _split_folders(paths: list[str]) -> list[str]:
    """Each image's split by its top folder, looking through folders that wrap the whole tree."""
    # What the first and the last path in sorted order share, all do.
    levels = zip(min(paths).split("/")[:-1], max(paths).split("/")[:-1], strict=False)
    depth = 0
    for first, last in levels:
        if first != last or split_named(first):
            break
        depth += 1
    tops = [path.split("/", depth + 1)[depth].lower() for path in paths]
    splits = [split_named(top) for top in tops]
    # One such name among other folders is more likely an identity: a lion called Val.
    return splits if all(splits) or len(set(splits) - {""}) > 1 else [""] * len(paths)

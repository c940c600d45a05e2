"""Plain folder trees, labelled by their folders' names or by a pattern."""

import re
from pathlib import Path

from dist_reid.config import DataConfig
from dist_reid.console import printable, say
from dist_reid.data.layouts.listing import LABELS, Listing
from dist_reid.data.layouts.split_names import folder_splits, shared_depth, split_named
from dist_reid.data.layouts.walk import UNDECODABLE, find_images
from dist_reid.errors import UserError


def read_tree(root: Path, settings: DataConfig) -> Listing:
    paths, skipped = find_images(root)
    if not paths:
        if pictures := [path for path, reason in skipped if reason == UNDECODABLE]:
            raise UserError(
                f"None of the {len(pictures):,} pictures in {root} is in a format that can be"
                f" read, such as {printable(pictures[0])}. Convert them to JPEG or PNG."
            )
        raise UserError(
            f"There are no images in {root}. Give a folder of files such as JPEG or PNG, or a CSV"
            " manifest. `dist-reid crop` makes one from videos and their boxes."
        )
    columns = label_paths(paths, settings)
    columns["split"] = folder_splits(paths, set(columns.get("camera", ())))
    return Listing("tree", root, paths, columns, skipped)


def label_paths(paths: list[str], settings: DataConfig) -> dict[str, list[str]]:
    """The columns that `data.pattern` and `data.folders` read from relative paths."""
    columns = match_pattern(paths, settings.pattern) if settings.pattern else {}
    if settings.folders in columns:
        raise UserError(f"Both data.folders and data.pattern give the {settings.folders}. Use one.")
    if settings.folders != "ignore":
        columns[settings.folders] = _folder_names(paths)
    return columns


def match_pattern(paths: list[str], pattern: str) -> dict[str, list[str]]:
    try:
        expression = re.compile(pattern)
    except re.error as error:
        raise UserError(f"data.pattern is not a regular expression: {error}.") from error
    groups = expression.groupindex.keys()
    if not groups or groups - LABELS:
        raise UserError(
            f"data.pattern needs groups named {', '.join(LABELS[:-1])} or {LABELS[-1]}; it has"
            rf" {[*groups]}. For example: (?P<identity>\d+)_c(?P<camera>\d+)"
        )
    matches = [expression.search(path) for path in paths]
    missed = [printable(path) for path, match in zip(paths, matches, strict=True) if not match]
    if len(missed) == len(paths):
        raise UserError(f"data.pattern matches no image. It is tried on paths such as {missed[0]}.")
    if missed:
        say(f"data.pattern gives no labels to {len(missed):,} images, such as {missed[0]}.")
    return {name: [(match and match[name]) or "" for match in matches] for name in groups}


def _folder_names(paths: list[str]) -> list[str]:
    """Each image's own folder. One in `alice/test` is of Alice, and one in `test` of nobody."""
    folders = [path.rpartition("/")[0] for path in paths]
    splits = dict(zip(folders, folder_splits(paths), strict=True))
    shared = shared_depth(splits)

    def label(folder: str) -> str:
        *above, name = folder.split("/")
        if not (splits[folder] and split_named(name)):
            return name
        if split_named(name) == "val" and any(map(split_named, above)):
            return name
        return next((outer for outer in above[shared:][::-1] if not split_named(outer)), "")

    labels = {folder: label(folder) for folder in splits}
    return [labels[folder] for folder in folders]

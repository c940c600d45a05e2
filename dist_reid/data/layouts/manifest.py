"""CSV manifests, as programs and spreadsheets write them."""

import os
import posixpath
import re
import shlex
import unicodedata
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from dist_reid.config import DataConfig
from dist_reid.console import printable, say
from dist_reid.data.layouts.labels import tidied
from dist_reid.data.layouts.listing import LABELS, Listing
from dist_reid.data.layouts.split_names import SCORED, folder_splits, shared_depth, split_named
from dist_reid.data.layouts.trees import label_paths
from dist_reid.data.layouts.walk import is_image
from dist_reid.data.sets import Skipped
from dist_reid.data.tables import Table, read_table
from dist_reid.errors import UserError

CROP_MANIFEST = "manifest.csv"
SUFFIXES = (".csv", ".tsv", ".txt")
_LISTS_TRIED = 4
_COLUMNS = {
    "path": "file file_name file_path image image_path image_name image_file img img_path img_name",
    "identity": "pid person person_id individual individual_id animal_id vehicle_id identity_id",
    "camera": "cam cam_id camera_id camera_name",
    "track": "track_id tracker_id tracklet tracklet_id",
    "frame": "frame_id frame_index frame_idx frame_number frame_no",
    "recording": "recording_id video video_id video_name clip clip_id sequence sequence_id seq",
    "split": "subset partition original_split",
    # These are in the outputs of `cluster`.
    "cluster": "",
    "name": "",
}
_PERHAPS_IDENTITIES = ("id", "label", "class", "animal", "subject", "object_id", "global_id")
_BOX_CORNERS = [
    names.split()
    for names in (
        "x y w h",
        "x y width height",
        "left top width height",
        "left top right bottom",
        "bbleft bbtop bbwidth bbheight",
        "xmin ymin xmax ymax",
        "x1 y1 x2 y2",
    )
]


def read_manifest(file: Path, settings: DataConfig) -> Listing:
    """The manifest's rows, in its order. The settings supply labels for which it has no column."""
    table = _open(file)
    if boxes := _box_columns(table):
        crop = shlex.join(["dist-reid", "crop", str(file.parent), "--boxes", str(file)])
        raise UserError(
            f"{file} has boxes ({', '.join(boxes)}), and images are read whole. Cut them out with"
            f" `{crop} --out DIR`, and give DIR."
            " If the images are crops already, remove those columns."
        )
    listing = _read_rows(table)
    listing.columns = label_paths(listing.paths, settings) | listing.columns
    _add_folder_splits(listing)
    return listing


def with_crop_manifest(tree: Listing) -> Listing:
    """A folder's images, with the labels of the manifest that `crop` left there, if any.

    The folder decides which images there are: users delete bad crops, and add others.
    """
    try:
        table = _open(tree.root / CROP_MANIFEST)
    except UserError:  # There is none, or it is some other program's.
        return tree
    if not table.columns.keys() >= {"camera", "track", "frame"} or _box_columns(table):
        return tree
    listed = _read_rows(table)
    rows = {path: row for row, path in enumerate(listed.paths)}
    if unlisted := [path for path in tree.paths if path not in rows]:
        say(
            f"{table.file} gives no labels to {len(unlisted):,} of the folder's images, such as"
            f" {printable(unlisted[0])}."
        )
    del tree.columns["split"]
    for name, cells in listed.columns.items():
        others = tree.columns.get(name, [""] * len(tree.paths))
        pairs = zip(tree.paths, others, strict=True)
        tree.columns[name] = [cells[rows[path]] if path in rows else other for path, other in pairs]
    tree.skipped = [entry for entry in tree.skipped if entry.path != CROP_MANIFEST]
    for path in sorted(rows.keys() - tree.paths):
        tree.skipped.append(Skipped(path, f"in {CROP_MANIFEST}, but not in its folder"))
    tree.layout = "manifest"
    _add_folder_splits(tree)
    return tree


def point_out_unused(tree: Listing) -> None:
    """A folder's own list of identities or splits counts only when it is given as the data."""
    files = [path for path, _ in tree.skipped if "/" not in path and path.endswith(".csv")]
    for name in files[:_LISTS_TRIED]:
        with suppress(UserError):  # It is no manifest.
            if held := sorted(_open(tree.root / name).columns.keys() & {"identity", "split"}):
                say(
                    f"{printable(name)} gives each image's {' and '.join(held)}, and is not used."
                    f" To use it, give {printable(str(tree.root / name))} in place of its folder.",
                    "yellow",
                )


def _open(file: Path) -> Table:
    return read_table(file, {name: others.split() for name, others in _COLUMNS.items()}, ["path"])


def _box_columns(table: Table) -> list[str]:
    names = {re.sub(r"[\W_]+", "", name): name for name in table.others}
    for corner in _BOX_CORNERS:
        if names.keys() >= set(corner):
            return [names[name] for name in corner]
    return [name for letters, name in names.items() if re.match("bbox|box$|boundingbox", letters)]


def _read_rows(table: Table) -> Listing:
    file = table.file
    if unknown := [name for name in table.others if name != "probability"]:
        note = f"{file.name}: ignoring {unknown}. Known columns: path, {', '.join(LABELS)}, split."
        maybe = [name for name in unknown if name in _PERHAPS_IDENTITIES]
        if maybe and "identity" not in table.columns:
            note += f" If {maybe[0]} holds identities, rename it to identity."
        say(note)
    listing = Listing("manifest", file.parent)
    rows: dict[tuple[str, str], tuple[int, dict[str, str]]] = {}
    for line, row in table:
        where = f"{file}, line {line}"
        path = relative_path(row.pop("path"), listing.root, where)
        if cell := row.get("split"):
            if (split := _split(cell)) is None:
                raise UserError(
                    f"{where}: unknown split {cell!r}. Use train, val, test, query or gallery."
                )
            row["split"] = split
        first_line, first = rows.setdefault((path, row.get("split", "")), (line, row))
        if first != row and tidied([*first.values()]) != tidied([*row.values()]):
            raise UserError(f"{where}: {path} has other labels on line {first_line}. Keep one row.")
        if first_line != line:
            listing.skipped.append(Skipped(path, "repeated row"))
    if not rows:
        raise UserError(f"{file} lists no images. Add a row for each below the header.")
    listing.paths = [path for path, _ in rows]
    for name in first:
        if any(cells := tidied([row[name] for _, row in rows.values()])):
            listing.columns[name] = cells
            if name in ("identity", "camera", "track"):
                _question_labels(f"{file.name}, column {name}", set(cells))
    return listing


@lru_cache(256)
def _split(cell: str) -> str | None:
    """The split that a cell names: "" for none, and None for an unknown one."""
    if not tidied([cell])[0]:
        return ""
    split = "gallery" if cell.lower() in ("database", "reference") else split_named(cell)
    return {"trainval": "train", "val query": "val", "val gallery": "val"}.get(split, split) or None


def _add_folder_splits(listing: Listing) -> None:
    """A row with no split of its own is in that of its folders, as in a tree."""
    folders = {path.rpartition("/")[0] for path in listing.paths}
    names = {name for label in ("camera", "recording") for name in listing.columns.get(label, ())}
    # What lies around all the images says nothing if it is a way out of the manifest's folder, or
    # the name of the one video that they are from.
    shared = shared_depth(folders)
    if not {"..", *names} & set(listing.paths[0].split("/")[:shared]):
        shared = 0
    paths = [path.split("/", shared)[-1] for path in listing.paths]
    found = folder_splits(paths, names)
    if given := listing.columns.get("split"):
        found = [split if split in (*SCORED, "extra test") else "" for split in found]
        found = [own or split for own, split in zip(given, found, strict=True)]
    listing.columns["split"] = found


def _question_labels(where: str, labels: set[str]) -> None:
    """Labels are free text, so likely slips are pointed out but not changed."""
    spellings: dict[str, str] = {}
    for label in sorted(labels - {""}):
        other = spellings.setdefault(re.sub(r"\W+", " ", label.casefold()).strip(), label)
        if other != label:
            say(
                f"{where}: {other!r} and {label!r} count as two. If they are one, spell them alike."
            )
            return


def relative_path(path: str, root: Path, where: str) -> str:
    if not path or "\0" in path:
        raise UserError(f"{where}: the path is missing or invalid. Fill it in or remove the row.")
    path = posixpath.normpath(path.replace("\\", "/"))
    if not path.isascii():
        # macOS and other systems write accents differently, and only macOS reads both.
        spellings = (path, unicodedata.normalize("NFC", path), unicodedata.normalize("NFD", path))
        path = next((name for name in spellings if os.path.lexists(f"{root}/{name}")), path)
    if not is_image(posixpath.basename(path)) and not os.path.lexists(root / path):
        raise UserError(f"{where}: {path[:80]!r} is not an image file. Correct or remove the row.")
    return os.path.relpath(path, root) if path.startswith("/") else path

"""CSV manifests, as programs and spreadsheets write them."""

import os
import posixpath
import re
import unicodedata
from pathlib import Path

from dist_reid.config import DataConfig
from dist_reid.console import say
from dist_reid.data.layouts.labels import tidied
from dist_reid.data.layouts.listing import LABELS, Listing
from dist_reid.data.layouts.split_names import split_named
from dist_reid.data.layouts.trees import label_paths
from dist_reid.data.layouts.walk import is_image
from dist_reid.data.sets import Skipped
from dist_reid.data.tables import read_table
from dist_reid.errors import UserError

SUFFIXES = (".csv", ".tsv", ".txt")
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


def read_manifest(file: Path, settings: DataConfig) -> Listing:
    """The manifest's rows, in its order. The settings supply labels for which it has no column."""
    listing = Listing("manifest", file.parent)
    rows: dict[tuple[str, str], tuple[int, dict[str, str]]] = {}
    table = read_table(file, {name: others.split() for name, others in _COLUMNS.items()}, ["path"])
    if unknown := [name for name in table.others if name != "probability"]:
        say(f"{file.name}: ignoring {unknown}. Known columns: path, {', '.join(LABELS)}, split.")
    for line, row in table:
        where = f"{file}, line {line}"
        path = _relative(row.pop("path"), listing.root, where)
        if split := row.get("split"):
            if not split_named(split):
                raise UserError(
                    f"{where}: unknown split {split!r}. Use train, val, test, query or gallery."
                )
            row["split"] = split_named(split)
        first_line, first = rows.setdefault((path, row.get("split", "")), (line, row))
        if first != row and tidied([*first.values()]) != tidied([*row.values()]):
            raise UserError(f"{where}: {path} has other labels on line {first_line}. Keep one row.")
        if first_line != line:
            listing.skipped.append(Skipped(path, "repeated row"))
    if not rows:
        raise UserError(f"{file} lists no images. Add a row for each below the header.")
    listing.paths = [path for path, _ in rows]
    listing.columns = label_paths(listing.paths, settings)
    listing.columns |= {name: [row[name] for _, row in rows.values()] for name in first}
    for name in first.keys() & {"identity", "camera", "track"}:
        _question_labels(f"{file.name}, column {name}", set(tidied(listing.columns[name])))
    return listing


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


def _relative(path: str, root: Path, where: str) -> str:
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

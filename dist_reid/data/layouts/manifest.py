"""CSV manifests, as programs and spreadsheets write them."""

import csv
import io
import os
import posixpath
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from bs4 import UnicodeDammit

from dist_reid.config import DataConfig
from dist_reid.console import say
from dist_reid.data.layouts.listing import LABELS, SPLIT_NAMES, Listing
from dist_reid.data.layouts.trees import label_paths
from dist_reid.data.layouts.walk import is_image
from dist_reid.data.sets import Skipped
from dist_reid.errors import UserError

SUFFIXES = (".csv", ".tsv", ".txt")
_COLUMNS = ("path", *LABELS, "split")
_DELIMITERS = ",;\t|"
_HEADER_LINES = 30  # A title and notes may come first.
_PLACEHOLDERS = {"-", "-1", "?", "#n/a", "n/a", "na", "nan", "none", "null", "unknown"}


def read_manifest(file: Path, settings: DataConfig) -> Listing:
    """The manifest's rows, in its order. The settings supply labels for which it has no column."""
    listing = Listing("manifest", file.parent)
    rows: dict[tuple[str, str], tuple[int, dict[str, str]]] = {}
    for line, row in _rows(file):
        where = f"{file}, line {line}"
        path = _relative(row.pop("path"), listing.root, where)
        row = {name: _tidy(value) for name, value in row.items()}
        if split := row.get("split"):
            if split.lower() not in SPLIT_NAMES:
                raise UserError(
                    f"{where}: unknown split {split!r}. Use train, val, test, query or gallery."
                )
            row["split"] = SPLIT_NAMES[split.lower()]
        first_line, first = rows.setdefault((path, row.get("split", "")), (line, row))
        if first != row:
            raise UserError(f"{where}: {path} has other labels on line {first_line}. Keep one row.")
        if first_line != line:
            listing.skipped.append(Skipped(path, "repeated row"))
    if not rows:
        raise UserError(f"{file} lists no images. Add a row for each below the header.")
    listing.paths = [path for path, _ in rows]
    listing.columns = label_paths(listing.paths, settings)
    listing.columns |= {name: [row[name] for _, row in rows.values()] for name in first}
    for name in first.keys() & LABELS:
        _question_labels(f"{file.name}, column {name}", set(listing.columns[name]))
    return listing


def _tidy(label: str) -> str:
    """One spelling for text that looks the same: accents, widths and kinds of space."""
    return " ".join(unicodedata.normalize("NFKC", label).split())


def _question_labels(where: str, labels: set[str]) -> None:
    """Labels are free text, so likely slips are pointed out but not changed."""
    if placeholders := sorted(label for label in labels if label.lower() in _PLACEHOLDERS):
        say(f"{where}: {placeholders[0]!r} counts as one label. For 'unknown', leave cells empty.")
    spellings: dict[str, str] = {}
    for label in sorted(labels - {""}):
        other = spellings.setdefault(re.sub(r"\W+", " ", label.casefold()).strip(), label)
        if other != label:
            say(
                f"{where}: {other!r} and {label!r} count as two. If they are one, spell them alike."
            )
            return


def _rows(file: Path) -> Iterator[tuple[int, dict[str, str]]]:
    """The line number and the known columns of each row that holds anything."""
    try:
        text = UnicodeDammit(file.read_bytes(), user_encodings=["utf-8", "cp1252"]).unicode_markup
    except OSError as error:
        raise UserError(f"Cannot read {file}: {error.strerror}.") from error
    lines = io.StringIO(text, newline=None)
    header_line, delimiter, header = _find_header(lines, file)
    places = {name: header.index(name) for name in _COLUMNS if name in header}
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = header_line
    try:
        for cells in reader:
            line = header_line + reader.line_num
            if any(cell.strip() for cell in cells[len(header) :]):
                raise UserError(
                    f"{file}, line {line}: there are more values than columns."
                    f" Put quotes around a value that contains {delimiter!r}."
                )
            cells += [""] * (len(header) - len(cells))
            row = {name: cells[place].strip() for name, place in places.items()}
            if any(row.values()) and row["path"].lower() != "path":
                yield line, row
    except csv.Error as error:
        raise UserError(f"{file}, line {line + 1}: {error}. Check its quotes.") from error


def _find_header(lines: io.StringIO, file: Path) -> tuple[int, str, list[str]]:
    """Read up to the line that names the column `path`: its number, delimiter and names."""
    for number in range(1, _HEADER_LINES + 1):
        line = lines.readline(csv.field_size_limit())
        for delimiter in _DELIMITERS:
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            header = [cell.strip().lower() for cell in cells]
            if "path" not in header:
                continue
            if repeated := [name for name in _COLUMNS if header.count(name) > 1]:
                raise UserError(f"{file} has two columns named {repeated[0]}. Keep one.")
            if unknown := [name for name in header if name and name not in _COLUMNS]:
                say(f"{file.name}: ignoring {unknown}. Known columns: {', '.join(_COLUMNS)}.")
            return number, delimiter, header
    raise UserError(
        f"{file} has no column named path. Start it with a header such as: path,identity,camera"
    )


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

"""CSV manifests, as programs and spreadsheets write them."""

import csv
import io
import os
import posixpath
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from charset_normalizer import from_bytes

from dist_reid.config import DataConfig
from dist_reid.console import say
from dist_reid.data.listing import LABELS, SPLIT_NAMES, Listing
from dist_reid.data.sets import Skipped
from dist_reid.data.trees import label_paths
from dist_reid.errors import UserError

SUFFIXES = (".csv", ".tsv", ".txt")
_COLUMNS = ("path", *LABELS, "split")
_DELIMITERS = ",;\t|"
_HEADER_LINES = 30  # A title and notes may come first.


def read_manifest(file: Path, settings: DataConfig) -> Listing:
    """The manifest's rows, in its order. The settings supply labels for which it has no column."""
    listing = Listing("manifest", file.parent)
    rows: dict[tuple[str, str], tuple[int, dict[str, str]]] = {}
    for line, row in _rows(file):
        where = f"{file}, line {line}"
        path = _relative(row.pop("path"), listing.root, where)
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
    return listing


def _rows(file: Path) -> Iterator[tuple[int, dict[str, str]]]:
    """The line number and the known columns of each row that holds anything."""
    try:
        text = from_bytes(file.read_bytes(), cp_isolation=["utf_8", "utf_16", "cp1252"]).best()
    except OSError as error:
        raise UserError(f"Cannot read {file}: {error.strerror}.") from error
    if text is None:
        raise UserError(f"{file} is not readable as text. Save it as CSV in UTF-8.")
    lines = io.StringIO(str(text), newline=None)
    header_line, delimiter, header = _find_header(lines, file)
    places = {name: header.index(name) for name in _COLUMNS if name in header}
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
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
            if any("\n" in value for value in row.values()):
                raise UserError(f"{file}, line {line}: a value spans lines. Close its quotes.")
            if any(row.values()) and row["path"].lower() != "path":
                for name in row.keys() & LABELS:
                    row[name] = unicodedata.normalize("NFC", row[name])
                yield line, row
    except csv.Error as error:
        raise UserError(f"{file}, line {header_line + reader.line_num}: {error}.") from error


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
    return os.path.relpath(path, root) if path.startswith("/") else path

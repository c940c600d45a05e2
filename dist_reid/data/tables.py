"""CSV files, as programs and spreadsheets write and read them."""

import csv
import io
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from dist_reid.errors import UserError
from dist_reid.files import atomic_write

Row = dict[str, str]

_DELIMITERS = ",;\t|"
_HEADER_LINES = 30  # A title and notes may come first.
# A spreadsheet would run `=1+1`. Text that looks guarded already is guarded again, to read back.
_FORMULA = re.compile(r"(?:'|\./)*[=+\-@\s]")
_GUARD = re.compile(rf"(?:'|\./)(?={_FORMULA.pattern})")


@dataclass(frozen=True)
class Table:
    """Iterating over it gives the line number and the cells of each row that holds anything."""

    file: Path
    columns: dict[str, int]
    """The place of each wanted column that is there."""
    others: tuple[str, ...]
    """The headings of the remaining columns, in lower case."""
    _width: int
    _delimiter: str
    _header_line: int
    _body: str

    def __iter__(self) -> Iterator[tuple[int, Row]]:
        reader = csv.reader(
            io.StringIO(self._body), delimiter=self._delimiter, skipinitialspace=True, strict=True
        )
        line, header = self._header_line, None
        try:
            for cells in reader:
                line = self._header_line + reader.line_num - 1
                if any(cell.strip() for cell in cells[self._width :]):
                    raise UserError(
                        f"{self.file}, line {line}: there are more values than columns."
                        f" Put quotes around a value that contains {self._delimiter!r}."
                    )
                cells += [""] * (self._width - len(cells))
                row = {name: _unguarded(cells[at].strip()) for name, at in self.columns.items()}
                lowered = [cell.lower() for cell in row.values()]
                header = header or lowered
                if any(lowered) and lowered != header:  # Joined files repeat their header.
                    yield line, row
        except csv.Error as error:
            raise UserError(f"{self.file}, line {line + 1}: {error}. Check its quotes.") from error


def read_text(file: Path) -> str:
    """A text file in any of the usual encodings, with "\\n" ending its lines."""
    from bs4 import UnicodeDammit  # slow to import, and most commands read no text

    try:
        text = UnicodeDammit(file.read_bytes(), user_encodings=["utf-8", "cp1252"]).unicode_markup
    except OSError as error:
        raise UserError(f"Cannot read {file}: {error.strerror}.") from error
    return io.StringIO(text, newline=None).read()


def read_table(file: Path, columns: Mapping[str, Sequence[str]], required: Sequence[str]) -> Table:
    """Open a CSV file, whatever its delimiter and encoding, and whatever is above its header.

    Args:
        file: The file.
        columns: Each wanted column's name, with its other names. Case, spaces and punctuation
            do not count, so `track_id` also finds "Track ID". A column's own name comes first.
        required: The columns that must be there. The first line with all of them is the header.

    Returns:
        The rows, as (line number, {name: text}). A row has a key for each column that is there.
    """
    lines = io.StringIO(read_text(file))
    missing = list(required)
    for number in range(1, _HEADER_LINES + 1):
        line = lines.readline(csv.field_size_limit())
        for delimiter in _DELIMITERS:
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            header = [cell.strip().lower() for cell in cells]
            found = {name: _places(header, name, others) for name, others in columns.items()}
            if lacking := [name for name in required if not found[name]]:
                missing = min(missing, lacking, key=len)
                continue
            places = {name: _only(file, header, name, at) for name, at in found.items() if at}
            others = [name for at, name in enumerate(header) if name and at not in places.values()]
            body = line + lines.read()
            return Table(file, places, tuple(others), len(header), delimiter, number, body)
    example = ",".join(list(columns)[: max(3, len(required))])
    raise UserError(
        f"{file} has no column named {missing[0]}. Start it with a header such as: {example}"
    )


def write_table(
    path: Path,
    header: Sequence[str],
    rows: Iterable[Sequence[str | int | float]],
    *,
    paths: Collection[str] = ("path",),
) -> None:
    """Write a CSV file atomically. Its text stays text in a spreadsheet.

    Args:
        path: The file to write.
        header: The columns' names.
        rows: Text, or Python's own numbers. Text that a spreadsheet would run gets an apostrophe
            before it, which `read_table` removes.
        paths: The columns of relative paths. They get `./` instead, which names the same file.
    """
    guards = ["./" if name in paths else "'" for name in header]
    with (
        atomic_write(path) as partial,
        partial.open("w", encoding="utf-8", errors="surrogateescape", newline="") as file,
    ):
        file.write(",".join(header) + "\n")
        # Quoted, since some spreadsheets would start a new cell at a semicolon or a tab.
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
        writer.writerows(map(guarded, row, guards) for row in rows)


def untouched_header(path: Path) -> list[str]:
    """The header of a file as `write_table` leaves it. Empty once a spreadsheet has saved it."""
    cell = rb'(?:"[^"]*")+|-?\d[\d.e+-]*|nan'
    header, newline, body = path.read_bytes().partition(b"\n")
    rows = re.compile(rb"(?:(?:(?:%b),){%d}(?:%b)\n)*+" % (cell, header.count(b","), cell))
    return header.decode(errors="replace").split(",") if newline and rows.fullmatch(body) else []


def _places(header: list[str], name: str, others: Sequence[str]) -> list[int]:
    def among(names: Sequence[str]) -> list[int]:
        wanted = set(map(_letters, names))
        return [at for at, heading in enumerate(header) if _letters(heading) in wanted]

    return among([name]) or among(others)


def _letters(heading: str) -> str:
    return re.sub(r"[\s_.#-]+", "", heading.lower())


def _only(file: Path, header: list[str], name: str, places: list[int]) -> int:
    first, *rest = (header[at] for at in places)
    if first in rest:
        raise UserError(f"{file} has two columns named {first}. Keep one.")
    if rest:
        raise UserError(
            f"{file} has both {first} and {rest[0]}, and either could be the {name}."
            f" Rename the right one to {name}."
        )
    return places[0]


def guarded(cell: str | int | float, guard: str) -> str | int | float:
    return guard + cell if isinstance(cell, str) and _FORMULA.match(cell) else cell


def _unguarded(cell: str) -> str:
    return cell[guard.end() :] if (guard := _GUARD.match(cell)) else cell

"""Reading boxes from MOT text, YOLO text, COCO JSON and CSV files."""

import json
import math
import re
import sys
from collections.abc import Iterator
from itertools import chain, dropwhile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dist_reid.data.tables import Row, read_table, read_text
from dist_reid.errors import UserError

SUFFIXES = (".txt", ".csv", ".tsv", ".json")


class Box(NamedTuple):
    corners: tuple[float, float, float, float]
    """Left, top, right and bottom."""
    relative: bool = False
    """Whether the corners are shares of the frame's size, and not pixels."""
    source: str = ""
    """The image or recording that the file names."""
    frame: int = -1
    track: str = ""
    identity: str = ""
    camera: str = ""
    category: str = ""
    confidence: float = math.nan
    hidden: float = math.nan
    """The share that is out of sight."""
    frame_size: tuple[float, float] = (0, 0)
    """Width and height, if known."""
    usually_from_one: bool = False
    """Whether the format counts frames from 1."""
    position: int = -1
    """Of its frame in its recording, once those are found."""
    names_image: bool = False
    """Whether its frame was found by name, and not by number."""


# Many boxes are a record array with Box's fields, at about a hundred bytes each.
_TYPES: dict[object, str] = {str: "O", bool: "?", int: "i8", float: "f4"}
_TYPES |= {tuple[float, float]: "2f4", tuple[float, float, float, float]: "4f4"}
BOXES = np.dtype([(name, _TYPES[kind]) for name, kind in Box.__annotations__.items()])

_COLUMNS = {
    "frame": ("frame_id", "frame_number", "frame_num", "frame_no", "frame_index", "frame_idx"),
    "x": ("x1", "xmin", "left", "bb_left", "bbox_x", "bbox_left", "xtl"),
    "y": ("y1", "ymin", "top", "bb_top", "bbox_y", "bbox_top", "ytl"),
    "x2": ("xmax", "right", "xbr"),
    "y2": ("ymax", "bottom", "ybr"),
    "cx": ("xc", "x_center", "x_centre", "center_x", "centre_x"),
    "cy": ("yc", "y_center", "y_centre", "center_y", "centre_y"),
    "w": ("width", "bb_width", "bbox_w", "bbox_width"),
    "h": ("height", "bb_height", "bbox_h", "bbox_height"),
    "path": ("image", "image_path", "image_name", "file", "file_name", "file_path"),
    "recording": ("video", "video_name", "sequence"),
    "camera": ("cam", "camera_id"),
    "track": ("track_id", "tracker_id", "object_id"),
    "id": (),
    "identity": ("individual", "individual_id"),
    "name": (),
    "class": ("class_id", "cls", "category", "label", "species"),
    "confidence": ("conf", "score"),
}
_SHAPES = (("x", "y", "x2", "y2"), ("x", "y", "w", "h"), ("cx", "cy", "w", "h"))
_SEPARATOR = re.compile(r"\s*[,;|]\s*|\s+")
_NUMBER = re.compile(r"[-+]?[\d.]+(?:[eE][-+]?\d+)?")
_COMMENT = re.compile(r"#(?!N/A|[A-Z/0]+[!?])")  # But not a spreadsheet's #DIV/0!
_QUOTED_CELL = re.compile(r'"(-?\d+,[\d.]+)",|,"(-?\d+,[\d.]+)"')
_NO_VALUE = {"", "-1", "-1.0", "n/a", "na", "nan", "none", "null"}
_LARGEST = 1e12
_LARGEST_SHARE = 2  # Coordinates that all stay below this are not in pixels.


def read_boxes(file: Path) -> np.ndarray:
    """A file's boxes. Its contents tell its format.

    Args:
        file: MOT text, YOLO text, COCO JSON, or a CSV file with a header.

    Returns:
        A record array with the fields of `Box`.
    """
    text = read_text(file)
    if (start := next(_lines(text), None)) is None:
        return np.empty(0, BOXES)
    if start[1][0] == "{" or file.suffix.lower() == ".json":
        return np.fromiter(_coco(file, text), BOXES)
    lines: Iterator[tuple[int, str]] = dropwhile(_is_title, _lines(text))
    start = next(lines, start)
    if not _is_row(start[1]):
        return _csv(file)
    first, lines = _numbers(file, *start), chain([start], lines)
    if len(first) >= 5 and max(first[1:5]) <= _LARGEST_SHARE:
        return np.fromiter(_yolo(file, lines), BOXES)
    return _mot(file, lines, len(first))


def _lines(text: str) -> Iterator[tuple[int, str]]:
    """Each line that holds a value and is no comment, with its number."""
    for number, match in enumerate(re.finditer(r".*\n?", text), 1):
        line = match[0]
        if '"' in line and not _QUOTED_CELL.search(line):  # "1,020" must not become two values.
            line = line.replace('"', "")
        if (values := line.strip(",;| \t\n")) and not _COMMENT.match(values):
            yield number, values


def _is_row(line: str) -> bool:
    """Mostly numbers, so that a row with a bad value is not taken for a header or a title."""
    cells = _SEPARATOR.split(line)
    return 2 * sum(_NUMBER.fullmatch(cell) is not None for cell in cells) > len(cells)


def _is_title(line: tuple[int, str]) -> bool:
    """Text with too few cells to be a header."""
    return not _is_row(line[1]) and len(re.split(r"[,;|\t]", line[1])) < 4


def _numbers(file: Path, number: int, line: str) -> list[float]:
    if ";" in line or "\t" in line:  # Then a comma is a decimal one.
        line = line.replace(",", ".")
    try:
        values = list(map(float, line.split(",") if "," in line else _SEPARATOR.split(line)))
        if abs(sum(values)) < _LARGEST:
            return values
    except ValueError:
        pass
    raise UserError(f"{file}, line {number}: {line[:60]!r} is not a row of numbers. Correct it.")


def _mot(file: Path, lines: Iterator[tuple[int, str]], width: int) -> np.ndarray:
    def boxes() -> Iterator[Box]:
        for number, line in lines:
            values = _numbers(file, number, line)
            if len(values) < 6 or values[0] % 1 or values[0] < 0 or values[1] % 1:
                raise UserError(
                    f"{file}, line {number}: MOT text starts with frame, track, left, top, width"
                    f" and height, and {line[:60]!r} does not. Other tables need a header."
                )
            if len(values) != width:
                raise UserError(
                    f"{file}, line {number}: it has {len(values)} values, and the first row has"
                    f" {width}. Fill in the one that is missing."
                )
            frame, track, x, y, w, h, *rest = values
            yield Box(
                (x, y, x + w, y + h),
                frame=int(frame),
                track=_label(track),
                confidence=rest[0] if rest and rest[0] != -1 else math.nan,
                category=_label(rest[1]) if len(rest) in (2, 3) else "",
                hidden=1 - rest[2] if len(rest) == 3 else math.nan,
                usually_from_one=True,
            )

    found = np.fromiter(boxes(), BOXES)
    # The ninth value is visibility in MOTChallenge's ground truth, and an index in BoxMOT's output.
    hidden = found["hidden"]
    if not (((hidden >= 0) & (hidden <= 1)).all() and (hidden % 1).any()):
        found["hidden"] = math.nan
    return found


def _yolo(file: Path, lines: Iterator[tuple[int, str]]) -> Iterator[Box]:
    for number, line in lines:
        values = _numbers(file, number, line)
        if not 5 <= len(values) <= 7 or (len(values) == 7 and values[6] % 1):
            raise UserError(
                f"{file}, line {number}: YOLO text has a class and four numbers, then perhaps a"
                " confidence and a track. Masks, poses and turned boxes cannot be cropped."
            )
        category, x, y, w, h, *rest = values
        has_track = len(rest) == 2 or (len(rest) == 1 and _SEPARATOR.split(line)[-1].isdigit())
        track = _label(rest.pop()) if has_track else ""
        yield Box(
            (x - w / 2, y - h / 2, x + w / 2, y + h / 2),
            relative=True,
            track=track,
            category=_label(category),
            confidence=rest[0] if rest else math.nan,
            usually_from_one=True,
        )


def _coco(file: Path, text: str) -> Iterator[Box]:
    try:
        data = json.loads(text)
        images = {image["id"]: image for image in data["images"]}
        categories = {one["id"]: one.get("name", one["id"]) for one in data.get("categories", [])}
        for annotation in data["annotations"]:
            if not annotation.get("bbox") or annotation.get("iscrowd"):
                continue
            image = images[annotation["image_id"]]
            fields = (annotation.get("attributes") or {}) | annotation
            x, y, w, h = map(float, annotation["bbox"])
            if not math.isfinite(x + y + w + h):
                raise ValueError(f"a bbox is {annotation['bbox']}")
            # Kept as shares, the boxes also fit a copy of the image at another size.
            width, height = float(image.get("width") or 0), float(image.get("height") or 0)
            across, down = (width, height) if width and height else (1, 1)
            yield Box(
                (x / across, y / down, (x + w) / across, (y + h) / down),
                relative=bool(width and height),
                source=str(image["file_name"]),
                frame=int(image.get("frame_id", -1)),
                track=_label(_first(fields, "track_id", "instance_id")),
                identity=_label(_first(fields, "identity", "individual", "name")),
                camera=_label(_first(image, "camera", "location")),
                category=_label(categories.get(fields.get("category_id"), "")),
                confidence=math.nan if fields.get("score") is None else float(fields["score"]),
                frame_size=(width, height) if width and height else (0, 0),
            )
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise UserError(
            f"{file} is not COCO JSON with `images` and `annotations`: {cause}."
        ) from error


def _csv(file: Path) -> np.ndarray:
    mistakes = []
    for shape in _SHAPES:
        try:
            table = read_table(file, _COLUMNS, shape)
            break
        except UserError as mistake:
            mistakes.append(mistake)
    else:
        raise UserError(
            f"{file} is not MOT text, YOLO text, COCO JSON or a CSV file with the columns x, y, w"
            f" and h (or x1, y1, x2 and y2). As CSV: {mistakes[1]}"
        )
    boxes = np.fromiter((_csv_box(row, shape, file, line) for line, row in table), BOXES)
    boxes["relative"] = len(boxes) and boxes["corners"].max() <= _LARGEST_SHARE
    return boxes


def _csv_box(row: Row, shape: tuple[str, ...], file: Path, line: int) -> Box:
    def number(column: str, default: float | None = None) -> float:
        text = row.get(column, "")
        if default is not None and text.lower() in _NO_VALUE:
            return default
        try:
            value = float(text.replace(",", "."))
        except ValueError:
            value = math.nan
        is_odd_frame = column == "frame" and (value % 1 or value < 0 or "," in text)
        if is_odd_frame or not abs(value) < _LARGEST or re.fullmatch(r"[1-9],\d{3}", text):
            raise UserError(f"{file}, line {line}: {column} is {text!r}. Write a plain number.")
        return value

    x, y, a, b = map(number, shape)
    if shape[0] == "cx":
        x, y = x - a / 2, y - b / 2
    # Beside a class, `name` is the class's name. Without frames, `id` is the row's number.
    name = "" if "class" in row else row.get("name", "")
    track = row.get("track", row.get("id", "") if "frame" in row else "")
    return Box(
        (x, y, a, b) if shape[2] == "x2" else (x, y, x + a, y + b),
        source=sys.intern("/".join(filter(None, [row.get("recording"), row.get("path")]))),
        frame=int(number("frame", -1)),
        track=_label(track),
        identity=_label(row.get("identity", name)),
        camera=_label(row.get("camera")),
        category=_label(row.get("class")),
        confidence=number("confidence", math.nan),
    )


def _first(fields: dict[str, Any], *names: str) -> Any:
    return next((fields[name] for name in names if name in fields), None)


def _label(value: object) -> str:
    """Text, with 7.0 as "7", and empty for what stands for none."""
    text = str(value).strip()
    if text.endswith(".0") and text[:-2].isdigit():
        text = text[:-2]
    return "" if text.lower() in _NO_VALUE else sys.intern(text)

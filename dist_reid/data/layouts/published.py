"""The layouts of published data sets, known by their folders and file names."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from dist_reid.console import say
from dist_reid.data.layouts.listing import Listing
from dist_reid.data.layouts.split_names import SCORED, UNUSED, split_mentioned, split_named
from dist_reid.data.layouts.walk import find_images, is_folder, is_image, is_litter, is_undecodable
from dist_reid.data.sets import Skipped
from dist_reid.errors import UserError

JUNK = "-1"
_OUTSIDE = "outside the folders or lists of the published layout"
_JUNK_REASON = "junk (identity -1)"
DISTRACTOR = "0"  # In Market-1501 alone; elsewhere identity 0 is a person.
QUERY_CAMERAS = {"viper": 1, "cuhk01": 0}  # Of the sets with two cameras and no split.

_MARKET_NAME = re.compile(r"(-1|\d+)_c(\d+)")
_MSMT_NAME = re.compile(r"(\d+)_\d+_(\d+)_")
# Outside their own folders, only names of the whole form are taken for a published set's.
_WHOLE_MARKET_NAME = re.compile(r"(-1|\d+)_c(\d+)(?:s\d+_\d+|_f?\d+)[_.]")
_WHOLE_MSMT_NAME = re.compile(r"(\d{4})_\d{3}_(\d\d)_\d{4}[a-z]+_")
_VIPER_PATH = re.compile(r"cam_([ab])/(\d{3})_\d{1,3}\.\w+$")
_CUHK01_NAME = re.compile(r"(\d{4})00([1-4])\.")
_MSMT_CAMERAS = 15
_MSMT_LISTS = {"train": "train", "val": "train", "query": "query", "gallery": "gallery"}

Labels = tuple[str, str] | None  # Identity and camera; None for a name of another form.


def _numbered(form: re.Pattern[str], path: str) -> Labels:
    if match := form.match(path, path.rfind("/") + 1):
        return str(int(match[1])), str(int(match[2]))
    return None


def _market_labels(path: str) -> Labels:
    return _numbered(_MARKET_NAME, path)


def _msmt_labels(path: str) -> Labels:
    return _numbered(_MSMT_NAME, path)


def _viper_labels(path: str) -> Labels:
    return (match[2], match[1]) if (match := _VIPER_PATH.search(path)) else None


def _cuhk01_labels(path: str) -> Labels:
    labels = _numbered(_CUHK01_NAME, path)
    return labels and (labels[0], "a" if int(labels[1]) <= 2 else "b")


@dataclass(frozen=True)
class Layout:
    name: str
    folders: tuple[str, ...]
    labels: Callable[[str], Labels]


_MARKET = Layout(
    "market-style", ("bounding_box_train", "query", "bounding_box_test"), _market_labels
)
_VERI = Layout("veri776", ("image_train", "image_query", "image_test"), _market_labels)
_VIPER = Layout("viper", ("cam_a", "cam_b"), _viper_labels)
_CUHK01 = Layout("cuhk01", ("campus",), _cuhk01_labels)
_MSMT_V1 = Layout("msmt17", ("train", "test"), _msmt_labels)
_MSMT_V2 = Layout("msmt17", ("mask_train_v2", "mask_test_v2"), _msmt_labels)


def recognise(folder: Path) -> Layout | None:
    """The layout of exactly this folder, if it is a published one."""
    try:
        if all((folder / f"list_{name}.txt").is_file() for name in ("train", "query", "gallery")):
            return (
                _MSMT_V2 if any((folder / name).is_dir() for name in _MSMT_V2.folders) else _MSMT_V1
            )
        for layout in (_MARKET, _VERI):
            present = [name for name in layout.folders if (folder / name).is_dir()]
            if set(present) - {"query"} and any(_fits(layout, folder / name) for name in present):
                return None if _has_renamed_split(folder, layout) else layout
        for layout in (_VIPER, _CUHK01):
            # Anyone might use these folder names, so nothing else may be there.
            fitting = all(_fits(layout, folder / name) for name in layout.folders)
            if fitting and _subfolders(folder) == list(layout.folders):
                return layout
    except OSError:  # The walk over the tree reports it.
        pass
    return None


def locate(folder: Path) -> list[tuple[Path, Layout]]:
    """The published sets at `folder`, or among the subfolders where its tree first branches."""
    if layout := recognise(folder):
        return [(folder, layout)]
    for _ in range(4):
        children = [folder / name for name in _subfolders(folder)]
        found = [(child, layout) for child in children[:32] if (layout := recognise(child))]
        if found or len(children) != 1:
            return found
        folder = children[0]
    return []


def read_published(folder: Path) -> Listing | None:
    """The published set that `folder` is, or holds alone. None if there is none."""
    found = locate(folder)
    if not found:
        return None
    root, layout = found[0]
    if [place.name for place, _ in found] == ["detected", "labeled"]:
        say(f"Reading CUHK03-NP's detected boxes. For the others, give {root.parent / 'labeled'}.")
    elif root != folder and len(_subfolders(root.parent)) > 1:
        # As a plain tree, it would train on the test images.
        raise UserError(
            f"{root.parent} holds a published data set among other folders."
            f" Give the set's own folder, such as {root}."
        )
    listing = _read_lists(root, layout) if layout.name == "msmt17" else _read_folders(root, layout)
    listing.skipped += _outside(root, layout)
    if listing.layout == "msmt17":
        _part_identities(listing)
    if not listing.paths:
        raise UserError(f"{root} is laid out as {layout.name}, but holds no usable images.")
    return listing


def add_cameras(listing: Listing) -> None:
    """Give a tree the cameras in its names, if it is a published set or is named like one."""
    root = listing.root
    layouts = {layout for _, layout in locate(root)}
    if (outer := recognise(root.parent)) and root.name in outer.folders:
        layouts = {outer}
    if len(layouts) == 1:
        labels = list(map(layouts.pop().labels, (f"{root.name}/{path}" for path in listing.paths)))
    else:
        labels = _whole_names(listing.paths)
    if labels:
        listing.columns["camera"] = [found[1] if found else "" for found in labels]


def read_names(listing: Listing) -> None:
    """Give a tree whose files are named like a published set's what those names carry.

    That is the cameras and junk, and the identities too if it has a split to score.
    """
    if not (labels := _whole_names(listing.paths)):
        return
    columns = listing.columns
    named = [found[0] if found else "" for found in labels]
    columns["camera"] = [found[1] if found else "" for found in labels]
    if "identity" not in columns and set(columns["split"]) & {*SCORED, "val"}:
        columns["identity"] = named
    if "identity" in columns:
        example = next(path for path, found in zip(listing.paths, labels, strict=True) if found)
        if re.search(r"_c\d+s\d", example):
            pairs = zip(columns["identity"], named, strict=True)
            columns["identity"] = ["" if number == DISTRACTOR else name for name, number in pairs]
        elif _numbered(_WHOLE_MSMT_NAME, example) or len(set(columns["camera"])) == _MSMT_CAMERAS:
            _part_identities(listing)
    listing.leave_out([number == JUNK for number in named], _JUNK_REASON)


def _whole_names(paths: list[str]) -> list[Labels]:
    """Each name's labels, if most have a published form."""
    sample = paths[:: len(paths) // 200 + 1]
    for form in _WHOLE_MARKET_NAME, _WHOLE_MSMT_NAME:
        if 2 * sum(_numbered(form, path) is not None for path in sample) > len(sample):
            return [_numbered(form, path) for path in paths]
    return []


def _part_identities(listing: Listing) -> None:
    """MSMT17's training and test identities are different people, both counted from 0."""
    rows = zip(listing.columns["identity"], listing.columns["split"], strict=True)
    listing.columns["identity"] = [
        f"test {name}" if name and split in SCORED else name for name, split in rows
    ]


def _has_renamed_split(folder: Path, layout: Layout) -> bool:
    """Whether a folder that the layout lacks is there under another name, such as `gallery`."""
    names = _subfolders(folder)
    lacking = {split_named(name) for name in layout.folders if name not in names}
    others = {split_mentioned(name) for name in names if name not in layout.folders}
    return bool(lacking & others or ("gallery" in lacking and "test" in others))


def _outside(root: Path, layout: Layout) -> list[Skipped]:
    """The folders and pictures beside the layout's own."""
    skipped = [
        Skipped(f"{name}/", UNUSED.get(split_mentioned(name), _OUTSIDE))
        for name in _subfolders(root)
        if name not in layout.folders
    ]
    with suppress(OSError):
        names = sorted(entry.name for entry in root.iterdir())
        skipped += [Skipped(n, _OUTSIDE) for n in names if is_image(n) or is_undecodable(n)]
    return skipped


def _read_folders(root: Path, layout: Layout) -> Listing:
    listing = Listing(layout.name, root, numbered=True)
    for folder in layout.folders:
        paths, skipped = find_images(root, folder) if (root / folder).is_dir() else ([], [])
        listing.skipped += skipped
        for path in paths:
            if not (labels := layout.labels(path)):
                listing.skipped.append(Skipped(path, "name gives no identity and camera"))
            elif labels[0] == JUNK:
                listing.skipped.append(Skipped(path, _JUNK_REASON))
            else:
                listing.add(path, *labels, split_named(folder))
    if layout is _MARKET and listing.paths:
        listing.layout = _market_relative(listing)
    return listing


def _market_relative(listing: Listing) -> str:
    """Which of the sets that share Market-1501's folders this is."""
    name = listing.paths[0].rpartition("/")[2]
    if re.match(r"\d+_c\d+s\d", name):
        return "market1501"
    if re.match(r"\d+_c\d+_f\d", name):
        return "dukemtmc"
    if listing.root.name in ("detected", "labeled"):
        return "cuhk03-np"
    return "msmt17" if len(set(listing.columns["camera"])) == _MSMT_CAMERAS else listing.layout


def _read_lists(root: Path, layout: Layout) -> Listing:
    listing = Listing(layout.name, root, numbered=True)
    for name, split in _MSMT_LISTS.items():
        file = root / f"list_{name}.txt"
        folder = layout.folders[split != "train"]
        try:
            lines = file.read_text("utf-8-sig", errors="replace").splitlines()
        except OSError as error:
            raise UserError(f"Cannot read {file}: {error.strerror}. MSMT17 needs it.") from error
        for number, line in enumerate(lines, 1):
            if not (fields := line.split()):
                continue
            if len(fields) != 2 or not (labels := layout.labels(fields[0])):
                raise UserError(
                    f"{file}, line {number}: expected a line such as"
                    f" '0000/0000_045_12_0303morning_0006_2.jpg 0', not {line[:80]!r}."
                )
            listing.add(f"{folder}/{fields[0]}", fields[1], labels[1], split)
    listed = set(listing.paths)
    for folder in layout.folders:
        paths, skipped = find_images(root, folder) if (root / folder).is_dir() else ([], [])
        listing.skipped += skipped + [Skipped(p, _OUTSIDE) for p in paths if p not in listed]
    return listing


def _fits(layout: Layout, folder: Path) -> bool:
    """Whether most of a sample of the folder's images are named as the layout says."""
    if not folder.is_dir():
        return False
    with os.scandir(folder) as scan:
        names = list(islice((entry.name for entry in scan if is_image(entry.name)), 200))
    fitting = sum(layout.labels(f"{folder.name}/{name}") is not None for name in names)
    return 2 * fitting > len(names)


def _subfolders(folder: Path) -> list[str]:
    try:
        with os.scandir(folder) as scan:
            return sorted(e.name for e in scan if is_folder(e) and not is_litter(e.name))
    except OSError:  # The walk over the tree reports it.
        return []

"""`dist-reid crop`: from footage and boxes to a folder of crops with a manifest."""

import os
import shlex
from collections import Counter
from pathlib import Path

import numpy as np

from dist_reid.allocator import keep_freed_memory
from dist_reid.console import printable, progress, say
from dist_reid.data.boxes.cutting import cut_boxes
from dist_reid.data.boxes.folder import MANIFEST, CropFolder, filed_by_identity
from dist_reid.data.boxes.frames import UNREADABLE
from dist_reid.data.boxes.matching import match_boxes
from dist_reid.data.boxes.recordings import Recording, find_recordings
from dist_reid.data.boxes.selection import Rules, select_boxes
from dist_reid.errors import UserError

_SHOWN = 10


def run_crop(
    source: Path,
    boxes: Path,
    out: Path,
    rules: Rules,
    *,
    first_frame: int | None = None,
    threads: int | None = None,
) -> None:
    """Cut the boxes that `rules` keep, and say what became of the others.

    Args:
        source: A video, a folder of frames or photos, or a folder of those.
        boxes: A file of boxes, or a folder of such files.
        out: A new folder, or one to continue.
        rules: Which boxes to keep.
        first_frame: 0 or 1, where the boxes do not show how they count frames.
        threads: Default: one for each core.
    """
    source = Path(os.path.normpath(source.expanduser().absolute()))
    folder = CropFolder(out.expanduser())
    chosen = match_boxes(find_recordings(source), source, boxes.expanduser(), first_frame)
    _check_classes(chosen, rules)
    total, dropped = sum(map(len, chosen.values())), Counter[str]()
    for recording in chosen:
        chosen[recording], reasons = select_boxes(recording, chosen[recording], rules)
        dropped += reasons
    chosen = {recording: kept for recording, kept in chosen.items() if len(kept)}
    if not chosen:
        raise UserError(f"None of the {total:,} boxes is left to crop.{_reasons(dropped)}")

    keep_freed_memory()
    folder.begin(chosen)
    with progress("Cropping", total - dropped.total()) as advance:
        done = {
            recording: cut_boxes(recording, kept, folder.path / recording.name, advance, threads)
            for recording, kept in chosen.items()
        }
    folder.write_manifest(chosen, done)
    dropped += Counter({UNREADABLE: sum(int((~rows).sum()) for rows in done.values())})

    is_camera = not filed_by_identity(chosen)
    for recording, kept in list(chosen.items())[:_SHOWN]:
        say(_describe(recording, kept[done[recording]], is_camera))
    if len(chosen) > _SHOWN:
        say(f"... and {len(chosen) - _SHOWN:,} more recordings")
    say(f"Kept {total - dropped.total():,} of {total:,} boxes.{_reasons(dropped)}")
    say(f"Wrote {out / MANIFEST}. Next: dist-reid train --data {shlex.quote(str(out))}")


def _check_classes(found: dict[Recording, np.ndarray], rules: Rules) -> None:
    classes = Counter[str]()
    for boxes in found.values():
        unsure = boxes["confidence"] < rules.min_confidence
        classes.update(filter(None, boxes["category"][~unsure]))
    listed = ", ".join(f"{printable(name)} ({n:,})" for name, n in classes.most_common(_SHOWN))
    known = {name.casefold() for name in classes}
    if unknown := [name for name in rules.classes if name.casefold() not in known]:
        raise UserError(
            f"No confident box has the class {unknown[0]!r}. The classes: {listed or 'none'}."
        )
    if len(classes) > 1 and not rules.classes:
        say(f"Cropping every class: {listed}. --class chooses among them.", "yellow")


def _describe(recording: Recording, boxes: np.ndarray, is_camera: bool) -> str:
    parts = [f"crops {len(boxes):,}"]
    for column, noun in ("track", "tracks"), ("identity", "identities"), ("camera", "cameras"):
        if labels := set(boxes[column]) - {""}:
            parts.append(f"{noun} {len(labels):,}")
    if is_camera and not any(boxes["camera"]):
        parts.append(f"camera {printable(recording.camera)}")
    return f"{printable(recording.name)}: {', '.join(parts)}"


def _reasons(dropped: Counter[str]) -> str:
    lines = "".join(f"\n{count:>10,} {reason}" for reason, count in dropped.most_common())
    return lines and f" Dropped:{lines}"

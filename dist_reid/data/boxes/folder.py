"""A folder of crops. Its record tells what was written, so that nothing else is replaced."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from dist_reid.data.boxes.cutting import crop_names
from dist_reid.data.boxes.recordings import RECORD_FILE, Recording
from dist_reid.data.layouts.walk import is_litter
from dist_reid.data.tables import write_table
from dist_reid.errors import UserError
from dist_reid.files import atomic_write

MANIFEST = "manifest.csv"


class CropFolder:
    """A new or empty folder, or one that an earlier `crop` began."""

    def __init__(self, path: Path):
        self.path = path
        self._recordings: dict[str, str] = {}
        self._manifests: list[str] = []
        try:
            if (path / RECORD_FILE).exists():
                record = json.loads((path / RECORD_FILE).read_bytes())
                self._recordings, self._manifests = record["recordings"], record["manifests"]
            elif path.exists() and not all(is_litter(entry.name) for entry in path.iterdir()):
                raise UserError(f"{path} holds files that `crop` did not write. Name a new folder.")
            if (path / MANIFEST).exists() and _digest(path / MANIFEST) not in self._manifests:
                raise UserError(
                    f"{path / MANIFEST} has been edited, and would be replaced. Rename it, or name"
                    " a new folder."
                )
        except UserError:
            raise
        except (OSError, ValueError, KeyError, TypeError) as error:
            cause = getattr(error, "strerror", f"its {RECORD_FILE} is damaged")
            raise UserError(f"Cannot use {path}: {cause}. Name a new folder.") from error

    def begin(self, chosen: dict[Recording, np.ndarray]) -> None:
        """Record what will be cut. Recordings may be added to a folder, but not changed."""
        plans = {one.name: _plan(one, boxes) for one, boxes in chosen.items() if len(boxes)}
        if changed := [name for name, plan in self._recordings.items() if plans.get(name) != plan]:
            raise UserError(
                f"{self.path} has crops of {changed[0]} from other footage, boxes or options."
                " Name a new folder, or delete that one."
            )
        for name in plans.keys() - self._recordings.keys():
            if any((self.path / name).glob("*.jpg")):
                raise UserError(f"{self.path / name} holds other images. Name a new folder.")
        self._recordings = plans
        self._save()

    def write_manifest(
        self, chosen: dict[Recording, np.ndarray], done: dict[Recording, np.ndarray]
    ) -> None:
        """List the boxes that are `done`, under the tracker's own track and frame numbers."""
        header = ["path", "camera", "track", "frame", "recording", "identity"]
        is_camera = not filed_by_identity(chosen)
        named = any(any(boxes["camera"]) for boxes in chosen.values())
        if is_camera and not named and all(one.name == one.camera for one in chosen):
            header.remove("recording")
        if not any(any(boxes["identity"]) for boxes in chosen.values()):
            header.remove("identity")

        def rows() -> Iterator[list[str | int]]:
            for one, boxes in chosen.items():
                names = crop_names(one, boxes)
                for row in np.flatnonzero(done[one]):
                    box = boxes[row]
                    cells = {
                        "path": f"{one.name}/{names[row]}",
                        "camera": box["camera"] or (one.camera if is_camera else ""),
                        "recording": one.name,
                        "track": box["track"],
                        "frame": int(box["frame"]),
                        "identity": box["identity"],
                    }
                    yield [cells[column] for column in header]

        # Recorded before it takes its name, so that a kill between the two leaves it ours.
        new = self.path / f".{MANIFEST}"
        write_table(new, header, rows())
        self._manifests = list({*self._manifests, _digest(new)})
        self._save()
        new.replace(self.path / MANIFEST)

    def _save(self) -> None:
        record = {"recordings": self._recordings, "manifests": sorted(self._manifests)}
        with atomic_write(self.path / RECORD_FILE) as partial:
            partial.write_text(json.dumps(record, indent=1))


def filed_by_identity(chosen: dict[Recording, np.ndarray]) -> bool:
    """Whether each folder or video is one individual's, and so is no camera."""
    names: dict[str, set[str]] = defaultdict(set)
    for recording, boxes in chosen.items():
        names[recording.camera].update(boxes["identity"])
    distinct = set().union(*names.values()) - {""}
    return all(len(own) == 1 for own in names.values()) and 1 < len(names) == len(distinct)


def _plan(recording: Recording, boxes: np.ndarray) -> str:
    """A digest of what decides the crops' names and pixels. It survives copying the footage."""
    positions = np.unique(boxes["position"])
    images = [recording.path / recording.images[at] for at in positions if recording.images]
    sizes = [file.stat().st_size if file.exists() else 0 for file in images or [recording.path]]
    digest = hashlib.sha256(json.dumps([sizes, crop_names(recording, boxes)]).encode())
    digest.update(boxes["corners"].tobytes() + boxes["position"].tobytes())
    return digest.hexdigest()


def _digest(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()

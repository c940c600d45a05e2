"""What a run trained on and how it read its data, kept in its folder for later scores."""

import hashlib
import os
import zipfile
from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from pathlib import Path

import numpy as np

from dist_reid.config import DEMO_DATA, DataConfig
from dist_reid.data.layouts import existing_path
from dist_reid.data.layouts.first_release import load_as_first_release
from dist_reid.data.sets import ImageSet
from dist_reid.data.store import with_digests
from dist_reid.errors import UserError
from dist_reid.files import atomic_write
from dist_reid.recipes import load_config

FILE = "trained_on.npz"
_LANDMARKS = 16


@dataclass(frozen=True)
class Trained:
    """It holds digests, and no picture or identity's name."""

    digests: np.ndarray
    """Of the training images, and of those of any run that this one started from."""
    names: np.ndarray
    """Digests of the names of their identities."""
    data: str
    """The absolute `data.path`."""
    below: str
    """The folder that the images' paths start from, relative to that of `data`."""
    landmarks: np.ndarray
    """A few training images' paths, by which the data is known after it has moved."""
    landmark_digests: np.ndarray
    first_release: bool
    """Whether the run began under release 0.1.0, and so read its data as that did."""

    @classmethod
    def of(cls, images: ImageSet, settings: DataConfig, *, first_release: bool) -> "Trained":
        images, path = with_digests(images), existing_path(settings)
        some = _landmarks(images)
        return cls(
            np.unique(np.asarray(images.digests)),
            _name_digests(set(images.text("identity") or ()) - {""}),
            DEMO_DATA if settings.path == DEMO_DATA else str(path),
            os.path.relpath(images.root, _folder_of(path)),
            np.array(some.paths),
            np.asarray(some.digests),
            first_release,
        )

    def after(self, earlier: "Trained | None") -> "Trained":
        """With what the starting model had trained on."""
        if earlier is None:
            return self
        digests = np.union1d(self.digests, earlier.digests)
        # Names mean the same only within one collection.
        same = len(digests) < len(self.digests) + len(earlier.digests) or self.data == earlier.data
        names = np.union1d(self.names, earlier.names) if same else self.names
        return replace(self, digests=digests, names=names)

    def is_at(self, settings: DataConfig) -> bool:
        """Whether `data.path` is the run's data, where it was or somewhere else."""
        if self.data in (settings.path, str(path := existing_path(settings))):
            return True
        root = _folder_of(path) / self.below
        found = with_digests(ImageSet(root, tuple(self.landmarks.tolist()))).digests
        return bool(2 * np.sum(found == self.landmark_digests) > len(self.landmarks))

    def is_from(self, *parts: ImageSet) -> bool:
        """Whether images, with their digests, are of the collection that the run trained on."""
        shared = any(np.isin(np.asarray(part.digests), self.digests).any() for part in parts)
        root = os.path.normpath(_folder_of(Path(self.data)) / self.below)
        return shared or str(parts[0].root) == root

    def saw_most_of(self, images: ImageSet) -> bool:
        some = with_digests(_landmarks(images))
        return bool(np.isin(np.asarray(some.digests), self.digests).mean() > 0.5)

    def namesakes(self, images: ImageSet) -> np.ndarray:
        """A mask of the images whose identity has the name of one that was trained on."""
        return np.isin(_name_digests(images.text("identity") or [""] * len(images)), self.names)

    def save(self, folder: Path) -> None:
        with atomic_write(folder / FILE) as partial, partial.open("wb") as file:
            np.savez(file, **{field.name: getattr(self, field.name) for field in fields(self)})


def run_folder_of(model: str | Path) -> Path | None:
    """The run that MODEL is, or whose model file it is."""
    path = Path(model).expanduser()
    folder = path.parent if path.name == "model.safetensors" else path
    return folder if (folder / "config.yaml").is_file() else None


def data_settings_of(folder: Path) -> DataConfig:
    return load_config(folder / "config.yaml").data


def read_trained(model: str | Path | None, data: DataConfig) -> Trained | None:
    """What MODEL trained on. None if it is no run's, or if that can no longer be told.

    Args:
        model: A run folder, model file or checkpoint.
        data: The data in hand, which may be where the data of a run without a record has moved.
    """
    if not model or not (folder := run_folder_of(model)):
        return None
    try:
        with np.load(folder / FILE) as arrays:
            values = (arrays[field.name] for field in fields(Trained))
            return Trained(*(value if value.ndim else value.item() for value in values))
    except FileNotFoundError:
        return _from_first_release(folder, data)
    except (OSError, KeyError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise UserError(
            f"Cannot read {folder / FILE}: {getattr(error, 'strerror', None) or 'it is damaged'}."
            " Copy it again, or use a copy of the model file outside its run's folder."
        ) from error


def _from_first_release(folder: Path, data: DataConfig) -> Trained | None:
    """Release 0.1.0 kept no record, but its settings lead to the images, if they are there."""
    try:
        settings = data_settings_of(folder)
        was, now = (Path(side.path or "").expanduser() for side in (settings, data))
        if not was.exists() and was.name == now.name:
            settings = settings.model_copy(update={"path": data.path})
        return Trained.of(load_as_first_release(settings).train, settings, first_release=True)
    except UserError:
        return None


def _landmarks(images: ImageSet) -> ImageSet:
    return images.subset(slice(None, None, len(images) // _LANDMARKS + 1))


def _folder_of(path: Path) -> Path:
    return path if path.is_dir() else path.parent


def _name_digests(names: Iterable[str]) -> np.ndarray:
    return np.frombuffer(
        b"".join(hashlib.sha256(os.fsencode(n)).digest()[:8] for n in names), "<u8"
    )

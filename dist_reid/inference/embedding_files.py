"""The .npz files of embeddings: those that `embed` writes, and those beside a table of names."""

import zipfile
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dist_reid.data.layouts.listing import LABELS, Listing
from dist_reid.data.sets import ImageSet
from dist_reid.errors import UserError
from dist_reid.files import atomic_write

SUFFIX = ".npz"
FORMAT = 1
MAKE_AGAIN = "Make it again with `dist-reid embed`."


class SavedEmbeddings(NamedTuple):
    listing: Listing
    embeddings: np.ndarray
    model: str
    """The fingerprint of the network that made them."""


def beside(table: Path) -> Path:
    """Where the embeddings of a table's images are kept."""
    return table.with_suffix(f".embeddings{SUFFIX}")


def write_embeddings(path: Path, images: ImageSet, embeddings: np.ndarray, model: str) -> None:
    """`model` is the fingerprint of the network that made the embeddings."""
    arrays: dict[str, Any] = {
        label: np.array(text) for label in LABELS if (text := images.text(label))
    }
    arrays |= {"embeddings": embeddings, "paths": np.array(images.paths)}
    with atomic_write(path) as partial, partial.open("wb") as file:
        np.savez(file, root=str(images.root), model=model, format=FORMAT, **arrays)


def read_embeddings(path: Path) -> SavedEmbeddings:
    try:
        with path.expanduser().open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
            if (version := int(arrays["format"])) > FORMAT:
                raise UserError(
                    f"{path} has format {version}, and this dist-reid reads up to {FORMAT}."
                    " Upgrade dist-reid."
                )
            columns = {x: list(map(str, arrays[x])) for x in ("paths", *LABELS) if x in arrays}
            listing = Listing("file", Path(str(arrays["root"])), columns.pop("paths"), columns)
            saved = SavedEmbeddings(listing, arrays["embeddings"], str(arrays["model"]))
    except UserError:
        raise
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror or error}.") from error
    except (KeyError, ValueError, TypeError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise UserError(f"{path} is damaged, or is no file of embeddings. {MAKE_AGAIN}") from error
    if {(len(x),) for x in (listing.paths, *columns.values())} != {saved.embeddings.shape[:-1]}:
        raise UserError(f"{path} does not hold one embedding for each of its paths. {MAKE_AGAIN}")
    return saved

"""The .npz files that `embed` writes and `search` reads."""

import zipfile
import zlib
from pathlib import Path

import numpy as np

from dist_reid.data.sets import ImageSet
from dist_reid.errors import UserError
from dist_reid.files import atomic_write

SUFFIX = ".npz"
FORMAT = 1


def write_embeddings(path: Path, images: ImageSet, embeddings: np.ndarray, model: str) -> None:
    """`model` is the fingerprint of the network that made the embeddings."""
    with atomic_write(path) as partial, partial.open("wb") as file:
        np.savez(
            file,
            embeddings=embeddings,
            paths=np.array(images.paths),
            root=str(images.root),
            model=model,
            format=FORMAT,
        )


def read_embeddings(path: Path, model: str) -> tuple[ImageSet, np.ndarray]:
    """The images and their embeddings, if the network with this fingerprint made them."""
    again = "Make it again with `dist-reid embed`."
    try:
        with path.expanduser().open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
            version, maker = int(arrays["format"]), str(arrays["model"])
            if usable := (version <= FORMAT and maker == model):
                images = ImageSet(Path(str(arrays["root"])), tuple(map(str, arrays["paths"])))
                embeddings = arrays["embeddings"]
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror or error}.") from error
    except (KeyError, ValueError, TypeError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise UserError(f"{path} is damaged, or is no file of embeddings. {again}") from error
    if version > FORMAT:
        raise UserError(
            f"{path} has format {version}, and this dist-reid reads up to {FORMAT}."
            " Upgrade dist-reid."
        )
    if not usable:
        raise UserError(f"{path} was made by another model, or at another input size. {again}")
    if embeddings.shape[:-1] != (len(images),):
        raise UserError(f"{path} does not hold one embedding for each of its paths. {again}")
    return images, embeddings

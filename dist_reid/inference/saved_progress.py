"""What an unfinished `embed` has done, kept beside its output so that it can continue."""

import hashlib
import os
import secrets
import time
import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch

from dist_reid.console import say
from dist_reid.data.images import for_each_row
from dist_reid.data.sets import ImageSet
from dist_reid.distributed.world import World
from dist_reid.files import PARTIAL_NAMES, atomic_write
from dist_reid.inference.encoder import Encoder

SAVE_SECONDS = 60  # A kill loses about this much work, and a shorter job writes no part.
_KEY_BYTES = 16
_PARTS = f"part-{'[0-9a-f]' * 16}.npz"


class SavedProgress:
    """Embeddings under their images' keys, in the folder `OUT.unfinished`.

    Since rows are found by key, the images and the number of ranks may change between attempts,
    and nothing is taken from another model or from a file that has changed.
    """

    def __init__(self, out: Path) -> None:
        self._folder = out.with_name(f"{out.name}.unfinished")
        self._keys = self._embeddings = np.empty(0)
        self._unsaved: list[np.ndarray] = []
        self._count, self._saved_at = 0, time.monotonic()

    def restore(
        self, embeddings: np.ndarray, images: ImageSet, encoder: Encoder, world: World
    ) -> np.ndarray:
        """Fill the saved rows of rank 0's `embeddings`, and return the numbers of the others.

        Every rank calls this. The other methods are rank 0's, and read the same array.
        """
        maker = world.on_first(lambda: f"{encoder.fingerprint} {encoder.dtype}")
        keys = world.rows_on_first(_keys_of(images, world.shard(len(images)), maker))
        self._keys, self._embeddings = keys.numpy().view(f"S{_KEY_BYTES}")[:, 0], embeddings
        return world.on_first(self._read_parts)

    def _read_parts(self) -> np.ndarray:
        missing, parts = np.ones(len(self._keys), bool), list(self._folder.glob(_PARTS))
        order = np.argsort(self._keys) if parts else np.zeros(0, int)
        for part in parts:
            # The rows of a damaged part are embedded again.
            with (
                suppress(OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile),
                part.open("rb") as file,
                np.lib.npyio.NpzFile(file) as arrays,
            ):
                keys = arrays["keys"]
                rows = order[np.searchsorted(self._keys, keys, sorter=order) % len(order)]
                if (found := self._keys[rows] == keys).any():
                    self._embeddings[rows[found]] = arrays["embeddings"][found]
                    missing[rows[found]] = False
        self._count = int((~missing).sum())
        if self._count:
            say(f"Continuing after {self._count:,} of {len(missing):,} images.")
        return np.flatnonzero(missing)

    def add(self, rows: np.ndarray) -> None:
        """These rows have been filled. Saves if it is time to."""
        self._unsaved.append(rows)
        if time.monotonic() - self._saved_at >= SAVE_SECONDS:
            self.save()

    def save(self) -> int:
        """Returns how many of the images are now saved."""
        rows = np.concatenate([np.zeros(0, int), *self._unsaved])
        if len(rows):
            part = self._folder / f"part-{secrets.token_hex(8)}.npz"
            with atomic_write(part) as partial, partial.open("wb") as file:
                np.savez(file, keys=self._keys[rows], embeddings=self._embeddings[rows])
        self._count += len(rows)
        self._unsaved, self._saved_at = [], time.monotonic()
        return self._count

    def remove(self) -> None:
        """Once the output is whole. Any file of the user's in the folder stays."""
        with suppress(OSError):
            for part in [*self._folder.glob(_PARTS), *self._folder.glob(PARTIAL_NAMES)]:
                part.unlink()
            self._folder.rmdir()


def _keys_of(images: ImageSet, rows: range, maker: str) -> torch.Tensor:
    """uint8 [rows, bytes]: a hash of each file's path, size and time, and of `maker`."""
    keys = [b""] * len(rows)

    def hash_one(slot: int) -> None:
        file, stamp = f"{images.root}/{images.paths[rows[slot]]}", None
        with suppress(OSError, ValueError):  # Reading it will say why.
            status = os.stat(file)  # noqa: PTH116 (a Path costs more than the call)
            stamp = status.st_size, status.st_mtime_ns
        text = ascii((maker, file, stamp)).encode()
        keys[slot] = hashlib.blake2b(text, digest_size=_KEY_BYTES).digest()

    for_each_row(hash_one, len(rows))  # On a network file system, each waits for the server.
    return torch.tensor(np.frombuffer(b"".join(keys), np.uint8).reshape(-1, _KEY_BYTES))

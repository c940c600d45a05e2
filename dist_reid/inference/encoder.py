"""Images in, embeddings out."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, overload

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from dist_reid.config import Config, Precision
from dist_reid.console import say
from dist_reid.data.images import Source, read_images
from dist_reid.data.prefetch import prefetched, staged
from dist_reid.errors import UserError
from dist_reid.inference.devices import choose_batch_size, choose_device, choose_dtype
from dist_reid.models.network import Network
from dist_reid.models.storage import fingerprint, load_model
from dist_reid.plugins import import_plugins
from dist_reid.recipes import load_config

_USED = ("device", "model.input_size", "train.precision", "evaluation.batch_size")
_USED_BY_JOBS = ("data.", "calibration.", "clustering.", "plugins", "train.supervised")
_CHANNELS = (1, 3, 4)

Reader = Callable[[np.ndarray], np.ndarray]
"""From row numbers to their uint8 pixels [rows, height, width, 3]."""


def read_settings(settings: Sequence[str]) -> Config:
    """KEY=VALUE settings for a finished model, which runs in fp32 unless they ask otherwise."""
    return load_config("default", ["train.precision=fp32", *settings])


@dataclass(frozen=True, eq=False, repr=False)
class Encoder:
    """Turns images into unit embeddings: `Encoder.load("runs/demo")(["a.jpg", "b.jpg"])`."""

    network: Network
    device: torch.device
    dtype: torch.dtype
    batch_size: int

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        settings: Sequence[str] = (),
        *,
        device: str | torch.device | None = None,
        precision: Precision | None = None,
        input_size: tuple[int, int] | None = None,
        batch_size: int | None = None,
    ) -> "Encoder":
        """Load a model.

        Args:
            path: A run folder, a model file or another program's checkpoint.
            settings: KEY=VALUE strings, as on the command line. The keywords override them.
            device: `auto`, `cpu`, `cuda`, or a `torch.device` for a particular GPU.
            precision: `fp32` (the default), `bf16`, `fp16`, or `auto` for the fastest.
            input_size: Height and width, if not the model's own.
            batch_size: Images embedded at once. It changes the speed alone.

        Returns:
            An encoder, to call with images.
        """
        keywords = (device if isinstance(device, str) else None, input_size, precision, batch_size)
        settings = [settings] if isinstance(settings, str) else list(settings)
        settings += [f"{k}={v}" for k, v in zip(_USED, keywords, strict=True) if v is not None]
        config = read_settings(settings)
        keys = [setting.partition("=")[0].strip() for setting in settings]
        if unused := [key for key in keys if not key.startswith(_USED + _USED_BY_JOBS)]:
            say(f"Ignoring {', '.join(unused)}: a model runs with {', '.join(_USED)}.", "yellow")
        device = choose_device(device if isinstance(device, torch.device) else config.device)
        import_plugins(config.plugins)
        size = config.model.input_size if "model.input_size" in keys else None
        network = load_model(path, input_size=size).to(device)
        dtype = choose_dtype(config.train.precision, device)
        batch_size = choose_batch_size(config.evaluation.batch_size, network, device)
        return cls(network, device, dtype, batch_size)

    @property
    def input_size(self) -> tuple[int, int]:
        """The height and width to which images are resized."""
        return self.network.spec.input_size

    @property
    def width(self) -> int:
        """The length of an embedding."""
        return self.network.width

    @cached_property
    def fingerprint(self) -> str:
        """Equal for the encoders whose embeddings can be compared."""
        return fingerprint(self.network)

    @overload
    def __call__(self, images: Tensor) -> Tensor: ...
    @overload
    def __call__(self, images: Source | Iterable[Source | Tensor]) -> np.ndarray: ...
    def __call__(self, images: Any) -> Tensor | np.ndarray:
        """float32 [images, width], for one image or many: paths, PIL images or uint8 RGB arrays.

        The result is a tensor if `images` is one, on the same device, and otherwise a NumPy array.
        """
        sources = [_channels_last(source) for source in _listed(images)]

        def read(rows: np.ndarray) -> np.ndarray:
            return read_images([sources[row] for row in rows], self.input_size)

        embeddings = self.embed(read, np.arange(len(sources)))
        if isinstance(images, Tensor):
            return embeddings.to(images.device)
        return embeddings.numpy(force=True)

    @torch.no_grad()
    def embed(
        self, read: Reader, rows: np.ndarray, stop_requested: Callable[[], bool] = lambda: False
    ) -> Tensor:
        """fp32 [rows, width] on the device, less any rows that `read` leaves out."""

        def load(start: int) -> Tensor:
            return staged(read(rows[start : start + self.batch_size]), self.device)

        batches = [torch.empty(0, self.width, device=self.device)]
        for pixels in prefetched(load, range(0, len(rows), self.batch_size), self.device):
            if stop_requested():
                break
            if len(pixels):
                images = pixels.to(self.device, non_blocking=True).permute(0, 3, 1, 2).float()
                with torch.autocast(self.device.type, self.dtype, self.dtype != torch.float32):
                    batches.append(self.network(images))
        embeddings = torch.cat(batches)
        if not embeddings.sum().isfinite():
            raise UserError(
                "The model's embeddings are non-finite (NaN or infinity). Check its weights; if it"
                " was being trained, lower train.learning_rate; in fp16, set train.precision=fp32."
            )
        return embeddings

    def __repr__(self) -> str:
        return f"Encoder(input_size={self.input_size}, width={self.width}, device='{self.device}')"


def _listed(images: Any) -> Iterable[Any]:
    if isinstance(images, np.ndarray | Tensor):
        is_batch = images.ndim in (1, 4)  # An array of one dimension holds paths.
    else:
        is_batch = isinstance(images, Iterable) and not isinstance(images, str | bytes)
    return images if is_batch else [images]


def _channels_last(source: Any) -> Source:
    if isinstance(source, str | os.PathLike | Image.Image):
        return source
    array = source.numpy(force=True) if isinstance(source, Tensor) else np.asarray(source)
    if array.ndim == 3 and len(array) in _CHANNELS and array.shape[2] not in _CHANNELS:
        return array.transpose(1, 2, 0)
    return array

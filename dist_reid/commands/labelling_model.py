"""What the commands that label images with a finished model have in common."""

import shlex
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from dist_reid.algorithms.neighbors import Searcher
from dist_reid.algorithms.same_object import SameObjectScale, fit_scale
from dist_reid.config import Config
from dist_reid.console import say
from dist_reid.data.sets import ImageSet
from dist_reid.errors import UserError
from dist_reid.inference.encoder import Encoder, read_settings
from dist_reid.labelling.answers import (
    WrittenAnswer,
    answers_about,
    name_contradictions,
    read_answers,
)
from dist_reid.labelling.known import Known
from dist_reid.labelling.pipeline import PseudoLabels, assign_labels
from dist_reid.ops.search import check_backend
from dist_reid.recipes import load_config, override


@dataclass(frozen=True)
class LabellingModel:
    """A model, with the way in which it clusters and the user's answers."""

    path: Path
    encoder: Encoder
    config: Config
    answers: list[WrittenAnswer]

    @classmethod
    def load(
        cls, path: Path, settings: list[str], device: torch.device | None = None
    ) -> "LabellingModel":
        """A run folder brings the way in which its run clustered, and `settings` change that."""
        config, recipe = read_settings(settings), path.expanduser() / "config.yaml"
        if recipe.is_file():
            run = load_config(recipe)
            method = {"calibration": run.calibration, "clustering": run.clustering}
            named = f"train.supervised={run.train.supervised}"
            config = override(config.model_copy(update=method), [named, *settings])
        answers = read_answers(config.data.answers)
        encoder = Encoder.load(path, settings, device=device)
        check_backend(config.clustering.backend, encoder.device)
        return cls(path, encoder, config, answers)

    @property
    def searcher(self) -> Searcher:
        return Searcher(self.encoder.device, self.config.clustering.backend)

    def known(self, images: ImageSet, *, names: bool = True) -> Known:
        identities = images.identities if names and self.config.train.supervised else None
        answers = answers_about(images.paths, self.answers)
        tracked = self.config.clustering.use_tracks
        tracks, frames = (images.tracks, images.frames) if tracked else (None, None)
        known = Known(images.cameras, tracks, frames, identities, answers)
        name_contradictions(known)
        return known

    def label(
        self, embeddings: np.ndarray, known: Known, searcher: Searcher, *, as_training: bool = False
    ) -> PseudoLabels:
        """`as_training` does without the model's scale, as the next epoch would."""
        scale = None if as_training else self.encoder.network.spec.same_object
        return assign_labels(
            torch.from_numpy(embeddings), known, self.config, searcher, scale=scale
        )

    def scale(
        self, gallery: np.ndarray, identities: np.ndarray, queries: np.ndarray
    ) -> SameObjectScale:
        """The model's own, or else one fitted to the gallery's names, or else to clusters."""
        if scale := self.encoder.network.spec.same_object:
            return scale
        say(f"{self.path} holds no scale of probabilities, so one is fitted to these images.")
        if not (scale := fit_scale(gallery, identities)):
            both = np.concatenate([gallery, queries])
            scale = fit_scale(both, self.label(both, Known(), self.searcher).labels)
        if not scale:
            weights = shlex.quote(f"model.weights={self.path}")
            raise UserError(
                "These images are too few for that. Fit it on more, and use the new run:\n"
                f"  dist-reid train --data IMAGES --out NEW {weights} train.epochs=0"
            )
        return scale

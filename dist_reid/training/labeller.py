"""What a run does between its steps: label the images, and at the end fit the model's head."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from torch import Tensor

from dist_reid.algorithms.clustering.scores import clustering_health, clustering_scores
from dist_reid.algorithms.neighbors import Searcher
from dist_reid.algorithms.same_object import SameObjectScale, fit_scale
from dist_reid.algorithms.whitening import Whitening, standardize_, whole_clusters
from dist_reid.config import Config
from dist_reid.data.store import ImageStore
from dist_reid.distributed.shared_search import on_first_with_search
from dist_reid.errors import UserError
from dist_reid.inference.embedding import embed_sharded, fill, on_first_host
from dist_reid.labelling.neighborhood import Neighborhood
from dist_reid.labelling.pipeline import PseudoLabels, assign_labels
from dist_reid.labelling.whitened import features_dtype, label_whitened, model_whitening
from dist_reid.recipes import override
from dist_reid.reporting.record import Record
from dist_reid.reporting.snapshot import save_snapshot
from dist_reid.training.inputs import TrainingImages
from dist_reid.training.pace import timed
from dist_reid.training.state import State
from dist_reid.training.targets import Targets, restore_targets, starting_state
from dist_reid.training.trainer import Trainer


@dataclass
class Labeller:
    config: Config
    folder: Path
    images: TrainingImages
    labelled_store: ImageStore
    """With the true identities, which only `_describe` and the report's pictures see."""
    trainer: Trainer
    stop_requested: Callable[[], bool]

    def __post_init__(self) -> None:
        if self.images.light_is_camera and self.config.clustering.use_cameras == "auto":
            # Clusters of one light look best without labels, and teach the model nothing.
            self.config = override(self.config, ["clustering.use_cameras=true"])

    def label(self, epoch: int, state: State, *, fit_whitening: bool) -> tuple[Record, Targets]:
        """An epoch's record so far, and what its steps train against."""
        config, known, trainer = self.config, self.images.known, self.trainer
        previous, kept = state.targets.labels if state.targets else None, None
        # A trained model has learned its clusters by heart, and no longer tells an object's size.
        if epoch > 1 and (last := state.records[-1].neighborhood):
            kept = Neighborhood(**last)
        seconds: dict[str, float] = {}
        with timed(seconds, "embed"):
            features = self._embed(np.arange(len(self.images.store)), config.clustering.mirror)

        def on_first(searcher: Searcher) -> tuple[Record, dict[str, Tensor], Whitening | None]:
            rows, whitening = features, None
            with timed(seconds, "cluster"):
                if config.model.whiten:
                    rows, found = label_whitened(features, previous, known, config, searcher, kept)
                else:
                    found = assign_labels(rows, known, config, searcher, neighborhood=kept)
                _check_clusters(found, epoch)
                if config.model.whiten and fit_whitening:
                    whitening = model_whitening(features, found.labels, known.cameras, config.model)
                # The loss sees features as the neck standardises them, and never whitened.
                memory = (
                    standardize_(features) if config.model.whiten else found.memory_init_features
                )
                cameras = known.cameras if "proxy" in trainer.loss_weights else None
                start = starting_state(found.labels, memory, cameras)
            seconds["calibrate"] = found.calibration_seconds
            seconds["cluster"] -= found.calibration_seconds
            record = self._describe(epoch, found, rows, previous, searcher)
            record.seconds, record.losses = seconds, dict.fromkeys(trainer.loss_weights, 0)
            if epoch == trainer.plan.epochs:
                shown = (self.labelled_store, found.labels, rows, found.calibrated)
                save_snapshot(self.folder, *shown, epoch=epoch)
            return record, start, whitening

        world = trainer.world
        state.targets = None  # Past the last chance to stop, its memories need not take room.
        record, start, whitening = on_first_with_search(world, config.clustering.backend, on_first)
        if whitening:
            trainer.set_whitening(whitening)
        return record, restore_targets(start, config.memory, world)

    def finalize(self, labels: np.ndarray | None) -> None:
        """Fit the whitening to the final weights, and then the same-object scale.

        A run of no epochs has no labels yet, and leaves the starting model's embeddings alone.
        """
        config, trainer, known = self.config, self.trainer, self.images.known
        sample = np.arange(len(self.images.store)) if labels is None else whole_clusters(labels)
        features = self._embed(sample, mirror=True, whitened=labels is None)

        def on_first(searcher: Searcher) -> tuple[Whitening | None, SameObjectScale | None]:
            rows, whitening, sampled = features, None, known.subset(sample)
            if labels is None:
                clusters = assign_labels(rows, known, config, searcher).labels
            else:
                clusters = labels[sample]
                if config.model.whiten:
                    whitening = model_whitening(features, clusters, sampled.cameras, config.model)
                    rows = whitening.of_many(features, searcher.device)
            trained = labels is not None
            return whitening, fit_scale(rows.numpy(), clusters, sampled.tracks, trained=trained)

        whitening, scale = on_first_with_search(trainer.world, config.clustering.backend, on_first)
        if whitening:
            trainer.set_whitening(whitening)
        trainer.set_scale(scale)

    def _embed(self, rows: np.ndarray, mirror: bool, *, whitened: bool = False) -> Tensor:
        """These images' embeddings on rank 0's host, and none on the other ranks."""
        encoder, world = self.trainer.encoder(self.config.evaluation.batch_size), self.trainer.world

        def read(places: np.ndarray) -> np.ndarray:
            return self.images.store.take(rows[places])

        with nullcontext() if whitened else encoder.network.unwhitened(mirror=mirror):
            blocks = embed_sharded(encoder, read, len(rows), world, self.stop_requested)
            dtype = features_dtype(len(rows), self.config.model.whiten and not whitened)
            return fill(on_first_host(encoder, len(rows), world, dtype), blocks)

    def _describe(
        self,
        epoch: int,
        found: PseudoLabels,
        rows: Tensor,
        previous: np.ndarray | None,
        searcher: Searcher,
    ) -> Record:
        truth, labels, scores = self.labelled_store.images, found.labels, {}
        # Labels that were made from the names would only be scored against themselves.
        if truth.identities is not None and self.images.known.names is None:
            scores["clustering"] = clustering_scores(labels, truth.identities)
            if found.calibrated is not None:
                plain, known = override(self.config, ["calibration.layers=0"]), self.images.known
                again = assign_labels(rows, known, plain, searcher, neighborhood=found.neighborhood)
                scores["clustering_uncalibrated"] = clustering_scores(
                    again.labels, truth.identities
                )
        return Record(
            epoch=epoch,
            images=len(labels),
            clusters=int(labels.max()) + 1,
            outliers=int((labels < 0).sum()),
            eps=found.eps,
            neighborhood=found.neighborhood and found.neighborhood._asdict(),
        ).model_copy(update=clustering_health(labels, previous, truth.cameras) | scores)


def _check_clusters(found: PseudoLabels, epoch: int) -> None:
    clusters, outliers = found.labels.max() + 1, (found.labels < 0).sum()
    if clusters < 2:
        remedy = "Lower clustering.eps or clustering.k1"
        if 2 * outliers > len(found.labels):
            remedy = "Raise clustering.eps or lower clustering.min_samples"
        raise UserError(
            f"Training needs two clusters, and epoch {epoch} found {clusters} among "
            f"{len(found.labels):,} images ({outliers:,} outliers) at eps {found.eps}.\n"
            f"{remedy}, or add images."
        )

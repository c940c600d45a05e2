"""`dist-reid xqda`: learn a metric on LOMO features or a model's embeddings, and score it."""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from dist_reid.algorithms.ranking.matches import RankMetrics, Truth, match_scores, summarize
from dist_reid.commands.outputs import check_output
from dist_reid.config import DataConfig
from dist_reid.console import progress, say
from dist_reid.data.images import read_images
from dist_reid.data.sets import Dataset, ImageSet
from dist_reid.data.store import REMEDY, check_images, describe_unreadable, with_digests
from dist_reid.errors import UserError
from dist_reid.evaluation.for_model import NOT_ON_RECORD, as_the_run
from dist_reid.evaluation.protocol import Protocol, choose_protocol, with_note
from dist_reid.evaluation.trained import Trained, read_trained
from dist_reid.files import atomic_write
from dist_reid.recipes import load_config
from dist_reid.xqda.lomo import LOMO_SIZE, lomo
from dist_reid.xqda.methods import METHODS, Problem
from dist_reid.xqda.results import draw_curves, print_table, summary
from dist_reid.xqda.span import narrowed
from dist_reid.xqda.splits import choose_splits

DEFAULT_METHOD = "xqda"
MAX_LOMO_IMAGES = 40_000  # 4.3 GB of features
MAX_PAIRS = 100_000_000  # queries x gallery
MAX_NARROWED_IMAGES = 4096  # their Gram matrix is formed and factorised
IMAGES_PER_BLOCK = 512


def run_xqda(
    data: DataConfig,
    methods: list[str],
    *,
    model: Path | None,
    settings: list[str],
    out: Path | None,
    as_json: bool,
) -> None:
    """Print each method's scores, and write them and the CMC curves into `out`."""
    methods = list(dict.fromkeys(methods)) or [DEFAULT_METHOD]
    if unknown := [method for method in methods if method not in METHODS]:
        raise UserError(f"There is no method {unknown[0]!r}. Choose from {', '.join(METHODS)}.")
    for_model = [setting for setting in settings if "evaluation.include_trained" not in setting]
    if for_model and model is None:
        raise UserError(f"{for_model[0]} is a setting for a model. Add --model, or leave it out.")
    trained = read_trained(model, data)
    if model and trained and trained.is_at(data):
        data = as_the_run(model, data, data.model_fields_set)
    origin, splits = choose_splits(data)
    images = images_of(splits)
    _check_limits(splits, len(images), methods, uses_lomo=model is None)
    name = "demo" if splits[0].layout == "demo" else images.root.name
    out = out or Path("runs", f"xqda-{name}")
    for file in out / "scores.json", out / "cmc.png":
        check_output(file, file.suffix, command="xqda")

    include = load_config("default", settings).evaluation.include_trained
    protocols = _protocols(splits, images, trained, include)
    splits = [
        replace(split, query=protocol.query, gallery=protocol.gallery)
        for split, protocol in zip(splits, protocols, strict=True)
    ]
    _check_limits(splits, len(images), methods, uses_lomo=model is None)
    kind = "closed set" if protocols[0].closed_set else "open set"
    title = f"{name}, {'LOMO' if model is None else 'embeddings'}, {origin}, {kind}"
    say(f"{title}: {len(images):,} images")
    features = _extract(images, _lomo_of if model is None else _encoder(model, for_model))
    results = score_splits(splits, images, features, methods)

    summaries = {method: summary(scores) for method, scores in results.items()}
    first = with_note(protocols[0], origin + (", of which this is the first" * (len(splits) > 1)))
    if model and not trained:
        first = with_note(first, NOT_ON_RECORD)
    named = {method: {**summaries[method], "protocol": first.as_dict()} for method in methods}
    text = json.dumps(named if len(methods) > 1 else named[methods[0]])
    if as_json:
        print(text)
    else:
        print_table(summaries)
        print(first.describe())
    with atomic_write(out / "scores.json") as partial:
        partial.write_text(text + "\n")
    draw_curves(results, title, out / "cmc.png")
    say(f"Wrote scores.json and cmc.png in {out}")


def _protocols(
    splits: list[Dataset], images: ImageSet, trained: Trained | None, include_trained: bool
) -> list[Protocol]:
    """Each split's protocol. Every file is read once, and any that cannot be is refused."""
    images, unreadable = check_images(images)
    if unreadable:
        raise UserError(f"{describe_unreadable(images, unreadable)}\n{REMEDY}")
    rows, digests = {path: row for row, path in enumerate(images.paths)}, np.asarray(images.digests)
    protocols = []
    for split in splits:
        train, query, gallery = (
            replace(part, digests=digests[_rows_of(part, rows)])
            for part in (split.train, split.query, split.gallery)
        )
        read = replace(split, train=train, query=query, gallery=gallery)
        protocols.append(choose_protocol(read, trained, include_trained=include_trained))
        if reason := protocols[-1].why_unscorable():
            raise UserError(reason)
    return protocols


def images_of(splits: list[Dataset]) -> ImageSet:
    """Every image of the splits once, without labels."""
    parts = [part for split in splits for part in (split.train, split.gallery, split.query)]
    paths = dict.fromkeys(path for part in parts for path in part.paths)
    return ImageSet(parts[0].root, tuple(paths))


def score_splits(
    splits: list[Dataset], images: ImageSet, features: np.ndarray, methods: list[str]
) -> dict[str, list[RankMetrics]]:
    """Each method's scores on each split. `features` has a row for each of `images`."""
    if len(features) <= MAX_NARROWED_IMAGES:
        # A rigid motion changes no method's distances, so the test images add nothing to the fit.
        features = narrowed(features)
    rows = {path: row for row, path in enumerate(images.paths)}
    results: dict[str, list[RankMetrics]] = {method: [] for method in methods}
    with progress("Learning and ranking", len(splits) * len(methods)) as advance:
        for split in splits:
            problem = pose_problem(split, features, rows)
            truth = Protocol(with_digests(split.query), with_digests(split.gallery)).truth()
            for method in methods:
                results[method].append(_score(problem.distances(method), truth))
                advance(1)
    return results


def pose_problem(split: Dataset, features: np.ndarray, rows: dict[str, int]) -> Problem:
    """Gather what the methods may know of a split, which leaves out its test identities."""
    train, query, gallery = (
        _rows_of(part, rows) for part in (split.train, split.query, split.gallery)
    )
    return Problem(
        train=_take(features, train),
        identities=np.asarray(split.train.identities),
        cameras=split.train.cameras,
        query_side=_from_cameras_of(split.train, split.query),
        gallery_side=_from_cameras_of(split.train, split.gallery),
        queries=_take(features, query),
        gallery=_take(features, gallery),
        same_image=query[:, None] == gallery,
    )


def _score(distances: np.ndarray, truth: Truth) -> RankMetrics:
    blocks = _blocks(len(distances))
    matches = [match_scores(-distances[block], truth.of_queries(block)) for block in blocks]
    return summarize(np.concatenate(matches))


def _check_limits(splits: list[Dataset], count: int, methods: list[str], uses_lomo: bool) -> None:
    fewer = "fewer identities with data.train_identities and data.test_identities"
    if uses_lomo and count > MAX_LOMO_IMAGES:
        raise UserError(
            f"LOMO features are limited to {MAX_LOMO_IMAGES:,} images, and there are {count:,}. "
            f"Use --model, or choose {fewer}."
        )
    if (pairs := max(len(split.query) * len(split.gallery) for split in splits)) > MAX_PAIRS:
        raise UserError(
            f"Queries times gallery images is limited to {MAX_PAIRS:,}, and here is {pairs:,}. "
            "Choose fewer identities with data.test_identities=START:STOP."
        )
    if count > MAX_NARROWED_IMAGES and any(name.startswith("reference-set") for name in methods):
        raise UserError(
            f"The reference-set methods are limited to {MAX_NARROWED_IMAGES:,} images, and there "
            f"are {count:,}. Use another method, or choose {fewer}."
        )


def _extract(images: ImageSet, describe: Callable[[Sequence[Path]], np.ndarray]) -> np.ndarray:
    files = images.files()
    with progress("Describing images", len(files)) as advance:
        for block in _blocks(len(files)):
            described = describe(files[block])
            if block.start == 0:
                features = np.empty((len(files), described.shape[1]), np.float32)
            features[block] = described
            advance(len(described))
    return features


def _lomo_of(files: Sequence[Path]) -> np.ndarray:
    return lomo(read_images(files, LOMO_SIZE))


def _encoder(model: Path, settings: list[str]) -> Callable[[Sequence[Path]], np.ndarray]:
    from dist_reid.inference.encoder import Encoder  # this alone needs torch

    return Encoder.load(model, settings)


def _blocks(count: int) -> list[slice]:
    return [slice(start, start + IMAGES_PER_BLOCK) for start in range(0, count, IMAGES_PER_BLOCK)]


def _rows_of(images: ImageSet, rows: dict[str, int]) -> np.ndarray:
    return np.array([rows[path] for path in images.paths], np.int64)


def _take(features: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """A view where the rows are consecutive, as a published split's gigabytes are."""
    consecutive = len(rows) and (np.diff(rows) == 1).all()
    return features[rows[0] : rows[-1] + 1] if consecutive else features[rows]


def _from_cameras_of(train: ImageSet, test: ImageSet) -> np.ndarray:
    """A mask of the training images from `test`'s cameras, or of all if that would leave none."""
    if train.cameras is None or test.cameras is None:
        return np.ones(len(train), bool)
    shared = np.isin(train.cameras, test.cameras)
    return shared if shared.any() else ~shared

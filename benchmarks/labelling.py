"""An epoch's whole labelling under the `default` recipe, its automatic choices included.

It runs from the backbone's rows, as training holds them, to the labels and the memories' starting
rows. Those of `small` and of release 0.1.0 are 1,920 wide, and those of `default` 3,840.
REID_FIRST_RELEASE names a checkout of release 0.1.0, the peer.
"""

import os
import resource
import sys
from functools import partial
from time import perf_counter
from types import SimpleNamespace

import numpy as np
import psutil

from benchmarks import inputs
from benchmarks.measure import Case, Unavailable


def cases() -> list[Case]:
    sizes = {10_000: "small", 100_000: "large"}
    epochs = [
        Case(
            "labelling",
            f"generated {count:,} x {width:,}, {name}",
            partial(_epoch, count, width, first),
            {"release 0.1.0": partial(_first_release, count, first)},
            size=size,
        )
        for count, size in sizes.items()
        for width in (1920, 3840)
        for name, first in [("first epoch", True), ("usual epoch", False)]
    ]
    known = [
        Case(
            "labelling",
            f"generated {count:,} x 128, known pairs",
            partial(_known, count),
            size=size,
        )
        for count, size in {20_000: "small", 200_000: "large", 1_000_000: "huge"}.items()
    ]
    shared = [
        Case(
            "labelling",
            f"generated {count:,} x 1,920, on four ranks",
            partial(_on_ranks, count, 4),
            {"one rank": partial(_on_ranks, count, 1)},
            size=size,
        )
        for count, size in {40_000: "large", 400_000: "huge"}.items()
    ]
    return epochs + known + shared


def _epoch(count: int, width: int, first: bool, searcher=None):
    import torch

    from dist_reid import load_config
    from dist_reid.algorithms.neighbors import Searcher
    from dist_reid.algorithms.whitening import standardize_
    from dist_reid.labelling.known import Known
    from dist_reid.labelling.neighborhood import Neighborhood
    from dist_reid.labelling.whitened import features_dtype, label_whitened
    from dist_reid.training.targets import starting_state

    config, searcher = load_config(), searcher or Searcher(torch.device("cpu"))

    def label(given: inputs.Embeddings) -> dict[str, float]:
        features, known = torch.from_numpy(given.rows), Known(given.cameras)
        previous, kept = (None, None) if first else (given.identities, Neighborhood(30, 6, 4, True))
        labels = label_whitened(features, previous, known, config, searcher, kept)[1].labels
        starting_state(labels, standardize_(features), given.cameras)
        return {"clusters": labels.max() + 1, "outliers": (labels < 0).sum()}

    label(inputs.generated(500, width))
    dtype = f"f{features_dtype(count, True).itemsize}"
    return partial(label, inputs.generated(count, width, dtype=dtype))


def _on_ranks(count: int, ranks: int):
    """A usual epoch, for each rank's memory. Its time includes making the rows."""
    from dist_reid.launch.local import run_locally

    return partial(run_locally, _growth_of_ranks, (count,), ranks, "cpu")


def _growth_of_ranks(count: int, world) -> dict[str, float]:
    from dist_reid.distributed.shared_search import on_first_with_search

    def label(count: int) -> None:
        on_first_with_search(world, "auto", lambda search: _epoch(count, 1920, False, search)())

    label(500)  # loads the compiled code
    before = psutil.Process().memory_info().rss
    label(count)
    peak = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    growths = world.gather_objects((peak - before) / 1e9)
    return {f"GB added to rank {rank}": growth for rank, growth in enumerate(growths)}


def _first_release(count: int, first: bool):
    if "REID_FIRST_RELEASE" not in os.environ:
        raise Unavailable("REID_FIRST_RELEASE is not set")
    sys.path.insert(0, os.environ["REID_FIRST_RELEASE"])
    import torch
    from dist_reid.training.labelling import label_images

    from dist_reid import load_config
    from dist_reid.distributed.world import World
    from dist_reid.training.targets import start_targets

    config, world = load_config(), World.alone(torch.device("cpu"))
    learner = SimpleNamespace(set_whitening=lambda _: None)

    def label(given: inputs.Embeddings) -> dict[str, float]:
        images = SimpleNamespace(cameras=given.cameras, tracks=None, given_labels=None)
        features, previous = torch.from_numpy(given.rows), None if first else given.identities
        found, _ = label_images(features, previous, images, learner, config, world)
        start_targets(found.labels, found.centres_from, given.cameras, config.memory, world)
        return {"clusters": found.labels.max() + 1, "outliers": (found.labels < 0).sum()}

    label(inputs.generated(500, 1920))
    return partial(label, inputs.generated(count, 1920))


def _known(count: int):
    """Labelling with nothing known, then with a tenth as many answers as rows, then questions."""
    import torch

    from dist_reid import load_config
    from dist_reid.algorithms.neighbors import Searcher
    from dist_reid.labelling.known import Answer, Known
    from dist_reid.labelling.pipeline import assign_labels
    from dist_reid.labelling.questions import choose_questions

    config, searcher = load_config(), Searcher(torch.device("cpu"))
    given, rng = inputs.generated(count, 128), np.random.default_rng(0)
    # Half are of neighbours in this order, and so mostly yes. One answer in 20 is wrong.
    order = np.argsort(given.identities)
    a = rng.integers(count - 1, size=count // 10)
    a, b = order[a], order[np.where(a % 2, a + 1, rng.integers(count, size=len(a)))]
    same = (given.identities[a] == given.identities[b]) != (rng.random(len(a)) < 0.05)
    answers = tuple(map(Answer, a.tolist(), b.tolist(), same.tolist()))
    rows = torch.from_numpy(given.rows)
    assign_labels(rows[:500], Known(given.cameras[:500]), config, searcher)

    def work() -> dict[str, float]:
        times, known = [perf_counter()], Known(given.cameras, answers=answers)
        for one in Known(given.cameras), known:
            found = assign_labels(rows, one, config, searcher)
            times.append(perf_counter())
        choose_questions(given.rows, found, known, 200)
        seconds = np.diff([*times, perf_counter()])
        return dict(zip(["nothing known s", "with answers s", "questions s"], seconds, strict=True))

    return work

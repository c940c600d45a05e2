"""Sets of many shapes, cut from named images: `cluster` with no settings beside the best setting.

The figures are B-cubed F, with each outlier alone. A track is one object in one camera.
"""

import argparse
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from dist_reid.algorithms.clustering.scores import b_cubed, partition
from dist_reid.commands.labelling_model import LabellingModel
from dist_reid.inference.sources import embed_source, open_named
from dist_reid.labelling.known import Known
from dist_reid.recipes import override

GRID = ((3, 1, 2), (5, 2, 2), (8, 3, 2), (12, 4, 3), (20, 6, 4))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.shapes", description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("images", type=Path, help="of identities that the model never saw")
    parser.add_argument("settings", nargs="*")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    model = LabellingModel.load(options.model, options.settings)
    images, rows = embed_source(
        open_named(options.images, model.config, model.encoder), model.encoder
    )
    rng = np.random.default_rng(options.seed)

    print("| Set | Images | No settings | Best setting | Pixels alone |\n|---|---|---|---|---|")
    for name, chosen, tracked in shapes(images.identities, images.cameras, rng):
        truth, known = images.identities[chosen], Known(images.cameras).subset(chosen)
        if tracked:
            pairs = truth * (known.cameras.max() + 1) + known.cameras
            known = replace(known, tracks=partition(pairs)[0])
        scores = _scores(model, rows[chosen], truth, known)
        print(
            f"| {name} | {len(chosen):,} | {' | '.join(f'{x:.2f}' for x in scores)} |", flush=True
        )


def _scores(model: LabellingModel, rows, truth, known: Known) -> tuple[float, float, float]:
    def score(known: Known, **clustering) -> float:
        changed = replace(model, config=override(model.config, {"clustering": clustering}))
        return b_cubed(changed.label(rows, known, model.searcher).objects(), truth)

    uses = [False] if known.cameras is None else [False, True]
    best = max(
        score(known, k1=k1, k2=k2, min_samples=least, use_cameras=use)
        for k1, k2, least in GRID
        for use in uses
    )
    ours = score(known)
    return ours, best, ours if known.cameras is None else score(Known())


def shapes(identities, cameras, rng) -> Iterator[tuple[str, np.ndarray, bool]]:
    """Each set's name, its rows, and whether it has tracks."""
    members = [rng.permutation(np.flatnonzero(identities == x)) for x in np.unique(identities)]
    members = [members[place] for place in rng.permutation(len(members))]

    def cut(sizes) -> np.ndarray:
        return np.sort(np.concatenate([x[:size] for x, size in zip(members, sizes, strict=False)]))

    count, most = len(members), max(map(len, members))
    for size in 1, 2, 4, 20:
        if size <= most:
            for objects in dict.fromkeys(min(x, count) for x in (3, 25, 100, 750)):
                yield f"{objects} objects, up to {size} each", cut([size] * objects), False
    some = min(count, 100)
    yield "uneven sizes", cut(rng.choice([1, 2, 3, 6, 12, 40], some)), False
    yield "half strangers", cut([4] * (count // 5) + [1] * count), False
    if cameras is not None:
        usual = [x[cameras[x] == np.bincount(cameras[x]).argmax()] for x in members[:some]]
        yield "one camera each", np.sort(np.concatenate(usual)), False
        for objects in 10, some:
            yield f"{objects} objects' tracks", cut([most] * objects), True


if __name__ == "__main__":
    main()

"""What a finished model does with probabilities, questions and calibration, on named data.

The answers are simulated: a script reads the true identities.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.answers import simulate
from benchmarks.clustering import ari
from dist_reid import load_config
from dist_reid.commands.labelling_model import LabellingModel
from dist_reid.data.layouts import load_dataset
from dist_reid.inference.sources import Source, embed_source, open_named
from dist_reid.labelling.known import Known
from dist_reid.labelling.naming import name_queries
from dist_reid.labelling.questions import choose_questions
from dist_reid.recipes import override

SWEEPS = {"k": (4, 8, 16, 32, 64), "temperature": (0.05, 0.1, 0.5), "layers": (0, 2, 3, 5)}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.naming", description=__doc__)
    parser.add_argument("run", type=Path, help="a run folder, whose data and splits are used")
    parser.add_argument("--unseen", type=Path, help="more named images, to test probabilities on")
    options = parser.parse_args()
    run, model = options.run, LabellingModel.load(options.run, ["train.precision=auto"])
    if options.unseen:
        unseen = open_named(options.unseen, model.config, model.encoder)
        report([known_or_new(model, *x) for x in _groups(*embed_source(unseen, model.encoder))])
        return
    dataset = load_dataset(load_config(run / "config.yaml").data)
    train, query, gallery = (
        embed_source(Source(images), model.encoder)
        for images in (dataset.train, dataset.query, dataset.gallery)
    )
    report([known_or_new(model, query, gallery)])
    answers(model, *train)
    calibration(model, *gallery)


def _groups(images, rows):
    """Queries and a gallery of each 100 identities. A query is a first image in a camera."""
    codes = np.unique(images.identities, return_inverse=True)[1]
    seen = codes if images.cameras is None else codes * len(codes) + images.cameras
    asks = np.isin(np.arange(len(codes)), np.unique(seen, return_index=True)[1])
    for group in range(codes.max() // 100 + 1):
        sides = ((codes // 100 == group) & side for side in (asks, ~asks))
        yield [(images.subset(side), rows[side]) for side in sides]


def report(groups: list[dict[str, np.ndarray]]) -> None:
    for title in groups[0]:
        right = np.concatenate([group[title] for group in groups])
        print(f"{title}: {right.sum()} of {len(right)} right, {right.mean():.1%}")


def known_or_new(model: LabellingModel, query, gallery) -> dict[str, np.ndarray]:
    """Every second test identity is in the gallery. No query meets its own file."""
    (asking, queries), (asked, keys) = query, gallery
    if set(asking.paths) & set(asked.paths):
        asking, queries = asking.subset(slice(0, None, 2)), queries[::2]
    enrolled = np.isin(asked.identities, np.unique(asking.identities)[::2])
    enrolled &= ~np.isin(asked.paths, asking.paths)
    keys, names, scale = (
        keys[enrolled],
        asked.identities[enrolled],
        model.encoder.network.spec.same_object,
    )
    how = (keys, names, scale, model.config, model.searcher)
    found, chances = name_queries(queries, Known(asking.cameras), *how)
    is_known = np.isin(asking.identities, names)
    right = np.where(is_known, found == asking.identities, found > names.max())
    results = {"known queries": right[is_known], "new queries": right[~is_known]}
    cosines = queries @ keys.T
    best = {
        "identify's names": (chances, right, found <= names.max()),
        "search's best matches": (
            scale.probability(cosines.max(axis=1)),
            names[cosines.argmax(axis=1)] == asking.identities,
            True,
        ),
    }
    for title, (given, correct, counted) in best.items():
        about = counted & (given > 0.8) & (given < 0.97)
        results[f"{title} at 0.8 to 0.97"] = correct[about]
    return results


def answers(model: LabellingModel, images, rows) -> None:
    truth, known = images.identities, Known(images.cameras)
    for count in 100, 100, 100, 0:
        found = model.label(rows, known, model.searcher)
        print(f"{len(known.answers)} answers: ARI {ari(truth, found.labels):.3f}", flush=True)
        questions = choose_questions(rows, found, known, 2 * count)
        given = simulate(
            [(int(a[0]), int(b[0])) for a, b in questions], truth, known.answers, count
        )
        known = replace(known, answers=(*known.answers, *given))


def calibration(model: LabellingModel, images, rows) -> None:
    """The paper's sweeps, each from k 4, temperature 1, one layer and residual 1."""
    known = Known(images.cameras)
    chosen = model.label(rows, known, model.searcher).neighborhood._asdict()
    chosen["use_cameras"] = chosen.pop("cameras")
    for key, values in SWEEPS.items():
        scores = []
        for value in values:
            settings = {"layers": 1, "k": 4, "residual": 1, key: value}
            config = override(model.config, {"calibration": settings, "clustering": chosen})
            found = replace(model, config=config).label(rows, known, model.searcher)
            scores.append(f"{value}: {ari(images.identities, found.labels):.3f}")
        print(f"ARI by calibration.{key}, {'; '.join(scores)}", flush=True)


if __name__ == "__main__":
    main()

"""How pure the clusters are, and how many individuals they hold, from a few random questions.

`review` notes in the run folder which of its questions were random: the others, being the most
doubtful, would bias any estimate.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.special import betaincinv

from dist_reid.algorithms.memory import group_sums
from dist_reid.data.tables import read_table, write_table
from dist_reid.labelling.answers import finder
from dist_reid.labelling.known import Known

FILE = "random-questions.csv"
_COLUMNS = ("a", "b", "kind", "clusters", "round")
_FEWEST_ANSWERS = 5  # of each kind


class RandomQuestion(NamedTuple):
    a: int
    b: int
    kind: str
    """`mate`: two images of one cluster. `twin`: a cluster, and the most alike earlier one."""


def most_typical_first(features: np.ndarray, images: np.ndarray) -> np.ndarray:
    # Rounded, since the two images of a pair tie exactly.
    likeness = (features[images] @ features[images].mean(axis=0)).round(4)
    return images[np.argsort(-likeness, kind="stable")]


def draw_random_questions(
    features: np.ndarray, labels: np.ndarray, count: int, rng: np.random.Generator
) -> list[RandomQuestion]:
    """Up to `count` of each kind."""
    sizes = np.bincount(labels[labels >= 0])
    if len(sizes) < 2:
        return []
    questions = []
    for a in rng.permutation(np.flatnonzero((labels >= 0) & (sizes[labels] > 1)))[:count].tolist():
        mates = np.setdiff1d(np.flatnonzero(labels == labels[a]), [a])
        questions.append(RandomQuestion(a, int(rng.choice(mates)), "mate"))
    # With the largest first, all but one of an individual's clusters have an earlier twin.
    means, by_size = group_sums(features, labels) / sizes[:, None].astype("f4"), np.argsort(-sizes)

    def central(cluster: int) -> int:
        return int(most_typical_first(features, np.flatnonzero(labels == cluster))[0])

    for place in 1 + rng.permutation(len(sizes) - 1)[:count]:
        twin = by_size[(means @ means[by_size[place]])[by_size[:place]].argmax()]
        questions.append(RandomQuestion(central(by_size[place]), central(twin), "twin"))
    return questions


def note_questions(
    folder: Path, questions: list[RandomQuestion], paths: Sequence[str], clusters: int
) -> None:
    earlier = [list(row.values()) for row in _noted(folder)]
    number = len({row[-1] for row in earlier}) + 1
    rows = [[paths[a], paths[b], kind, str(clusters), str(number)] for a, b, kind in questions]
    write_table(folder / FILE, _COLUMNS, earlier + rows, paths=("a", "b"))


def estimate(folder: Path, paths: Sequence[str], known: Known) -> dict[str, Any]:
    """From the latest round with enough answers: figures as [low, best, high], for 95%."""
    if not (noted := _noted(folder)):
        return {}
    find = finder(paths)
    # An answer that was set aside still counts here, as it was given.
    given = {frozenset(answer[:2]): answer.same for answer in known.answers}
    for number in reversed(dict.fromkeys(row["round"] for row in noted)):
        rows = [row for row in noted if row["round"] == number]
        said: dict[str, list[bool]] = {"mate": [], "twin": []}
        for row in rows:
            if (a := find(row["a"])) is None or (b := find(row["b"])) is None:
                continue
            if (same := given.get(frozenset((a, b)), known.pairs.same(a, b))) is not None:
                said[row["kind"]].append(same)
        if min(map(len, said.values())) >= _FEWEST_ANSWERS:
            precision, twins = _share(said["mate"]), _share(said["twin"])
            distinct = 1 + (int(rows[0]["clusters"]) - 1) * (1 - twins[::-1])
            # An impure cluster hides individuals, unless they have clusters of their own too.
            individuals = distinct / [1, np.sqrt(precision[1].clip(0.01)), precision[0].clip(0.01)]
            return {
                "answers": sum(map(len, said.values())),
                "precision": precision.round(3).tolist(),
                "individuals": individuals.round().astype(int).tolist(),
            }
    return {}


def _share(answers: list[bool]) -> np.ndarray:
    """The share of yes, between the ends of its Jeffreys interval."""
    yes, share = sum(answers), np.mean(answers)
    low, high = betaincinv(yes + 0.5, len(answers) - yes + 0.5, [0.025, 0.975])
    return np.array([min(low, share), share, max(high, share)])


def _noted(folder: Path) -> list[dict[str, str]]:
    if not (folder / FILE).is_file():
        return []
    return [row for _, row in read_table(folder / FILE, dict.fromkeys(_COLUMNS, ()), _COLUMNS)]

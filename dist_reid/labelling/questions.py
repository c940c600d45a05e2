"""Which pairs to ask a person about: those whose answers would change the labels most."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.cluster.hierarchy import linkage, to_tree
from scipy.spatial.distance import squareform
from scipy.special import expit

from dist_reid.algorithms.memory import group_sums
from dist_reid.algorithms.neighbors import nearest_neighbors
from dist_reid.labelling.estimates import RandomQuestion, most_typical_first
from dist_reid.labelling.known import Known
from dist_reid.labelling.pipeline import PseudoLabels

_RIVALS = 8  # nearest groups that each might join
_SPLITS = 4  # of each cluster's tree, from its top
_MOST_COMPARED = 256  # of a group's images
_SHOWN = 16
_SLOPE, _TRUST_IN_A_CLUSTER, _PER_LOG_PAIRS = 4, 1.5, 0.3  # in log odds


class Question(NamedTuple):
    """Two groups of images, each with the one that is asked about first."""

    a: np.ndarray
    b: np.ndarray


class _Doubt(NamedTuple):
    a: np.ndarray
    b: np.ndarray
    cosine: float
    """The mean between the two groups."""
    together: bool


def choose_questions(
    features: np.ndarray, found: PseudoLabels, known: Known, count: int
) -> list[Question]:
    """The best `count` questions, best first. None follows from what is known."""
    labels, row_of, groups = found.labels, found.row_of, found.objects()
    members = np.split(np.argsort(groups, kind="stable"), np.bincount(groups).cumsum()[:-1])
    doubts = [*_merges(features, groups, members)]
    doubts += [doubt for images in members for doubt in _splits(features, images, row_of)]
    if not doubts:
        return []
    cosines = np.array([(doubt.cosine, _best_cosine(features, doubt)) for doubt in doubts])
    together = np.array([doubt.together for doubt in doubts])
    pairs = np.array([len(doubt.a) * len(doubt.b) for doubt in doubts])
    same = _chance_of_same(cosines, together, pairs, clustered=float((labels >= 0).mean()))
    gains = np.where(together, 1 - same, same) * pairs**0.75

    asked = {frozenset(answer[:2]) for answer in known.answers}
    questions: list[Question] = []
    for doubt in (doubts[index] for index in np.argsort(-gains, kind="stable")):
        if len(questions) == count:
            break
        if not _is_settled(doubt, known):
            question = Question(*(_central_first(features, side, known) for side in doubt[:2]))
            if (pair := frozenset((int(question.a[0]), int(question.b[0])))) not in asked:
                asked.add(pair)
                questions.append(question)
    return questions


def with_random_questions(
    chosen: list[Question], drawn: list[RandomQuestion], known: Known, count: int
) -> list[Question]:
    """Up to `count`, the random ones spread over the first half, which is likelier to be done."""
    asked = {frozenset(answer[:2]) for answer in known.answers}
    random = []
    for a, b, _ in drawn:
        if frozenset((a, b)) not in asked and known.pairs.same(a, b) is None:
            asked.add(frozenset((a, b)))
            random.append(Question(np.array([a]), np.array([b])))
    questions = [x for x in chosen if frozenset((x.a[0], x.b[0])) not in asked]
    questions = questions[: count - len(random)]
    for number, question in enumerate(random, 1):
        questions.insert(number * len(chosen) // 2 // len(random), question)
    return questions


def _central_first(features: np.ndarray, images: np.ndarray, known: Known) -> np.ndarray:
    """The most typical few. An answered one leads, so that its answers chain with the next."""
    typical = most_typical_first(features, images)
    answered = [image in known.pairs.parents for image in typical[: len(typical) // 2 + 1].tolist()]
    lead = answered.index(True) if any(answered) else 0
    return np.concatenate([typical[lead : lead + 1], np.delete(typical, lead)])[:_SHOWN]


def _merges(
    features: np.ndarray, groups: np.ndarray, members: list[np.ndarray]
) -> Iterator[_Doubt]:
    means = group_sums(features, groups) / np.bincount(groups)[:, None].astype("f4")
    lengths = np.linalg.norm(means, axis=1)
    cosines, nearest = nearest_neighbors(means, means, _RIVALS + 1)
    found = {
        (min(group, other), max(group, other)): cosine * lengths[group] * lengths[other]
        for group, row in enumerate(zip(nearest.tolist(), cosines.tolist(), strict=True))
        for other, cosine in zip(*row, strict=True)
        if other != group
    }
    return (_Doubt(members[a], members[b], cosine, False) for (a, b), cosine in found.items())


def _splits(features: np.ndarray, images: np.ndarray, row_of: np.ndarray) -> Iterator[_Doubt]:
    """The top joins of the cluster's average-linkage tree, which a no would undo."""
    if len(images) < 2:
        return
    images = _thinned(images)
    distances = (1 - features[images] @ features[images].T).clip(0)
    distances[row_of[images, None] == row_of[images]] = 0
    nodes = to_tree(linkage(squareform(distances, checks=False), "average"), rd=True)[1]
    joins = [node for node in nodes[len(images) :] if node.dist > 0]
    joins.sort(key=lambda node: -node.left.count * node.right.count * node.dist**4)
    for node in joins[:_SPLITS]:
        yield _Doubt(
            images[node.left.pre_order()], images[node.right.pre_order()], 1 - node.dist, True
        )


def _thinned(images: np.ndarray) -> np.ndarray:
    return images[:: -(-len(images) // _MOST_COMPARED)]


def _best_cosine(features: np.ndarray, doubt: _Doubt) -> float:
    return float((features[_thinned(doubt.a)] @ features[_thinned(doubt.b)].T).max())


def _chance_of_same(
    cosines: np.ndarray, together: np.ndarray, pairs: np.ndarray, clustered: float
) -> np.ndarray:
    """From [doubts, 2] mean and best cosines, beside those that the labels join and leave apart.

    Two views of one object differ on the whole, but meet somewhere. So may strangers, by chance,
    among many pairs. Labels that leave many outliers are fragments, whose cosines are lower.
    """
    means = cosines[:, 0]
    joined, apart = (
        np.average(means[side], weights=pairs[side]) if side.any() else default
        for side, default in ((together, means.max()), (~together, 0))
    )
    likeness = (cosines.mean(axis=1) - apart) / max(joined - apart, 1e-6)
    odds = _SLOPE * (likeness - clustered) - _PER_LOG_PAIRS * np.log(pairs)
    return expit(odds + _TRUST_IN_A_CLUSTER * together)


def _is_settled(doubt: _Doubt, known: Known) -> bool:
    """Whether a name, an answer or a shared frame already says how the two groups relate."""
    pairs = known.pairs
    first, second = (
        {pairs.root(image) for image in side.tolist() if image in pairs.parents}
        for side in doubt[:2]
    )
    if any(pairs.same(a, b) is not None for a in first for b in second):
        return True
    if known.frames is None:
        return False
    return bool((np.intersect1d(known.frames[doubt.a], known.frames[doubt.b]) >= 0).any())

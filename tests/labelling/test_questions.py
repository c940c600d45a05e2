import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support.labelling import sightings

from dist_reid.labelling.estimates import draw_random_questions, estimate, note_questions
from dist_reid.labelling.known import Answer, Known
from dist_reid.labelling.pipeline import PseudoLabels
from dist_reid.labelling.questions import choose_questions, with_random_questions

OBJECTS = np.arange(240) // 12


def asked(rows, labels, known, count):
    found = PseudoLabels(labels, torch.from_numpy(rows), np.arange(len(rows)))
    drawn = draw_random_questions(rows, labels, count // 10, np.random.default_rng(0))
    questions = with_random_questions(
        choose_questions(rows, found, known, count), drawn, known, count
    )
    return [(int(a[0]), int(b[0])) for a, b in questions]


def test_the_first_questions_are_the_wrong_merge_and_the_wrong_split():
    labels = np.where(OBJECTS == 19, 0, OBJECTS)
    labels[12:18] = 19
    pairs = asked(sightings(OBJECTS), labels, Known(), 2)
    assert {tuple(sorted(OBJECTS[list(pair)])) for pair in pairs} == {(0, 19), (1, 1)}


def test_groups_that_meet_somewhere_come_before_groups_that_are_evenly_alike():
    """Groups 0 and 1 have cosines of 0.2 throughout; 2 and 3 have 0.6 once, and else 0."""
    cosines = np.kron(np.eye(4), np.full((2, 2), 0.6))
    cosines[:2, 2:4] = cosines[2:4, :2] = 0.2
    cosines[5, 6] = cosines[6, 5] = 0.6
    np.fill_diagonal(cosines, 1)
    rows = np.linalg.cholesky(cosines).astype(np.float32)
    groups = [{a // 2, b // 2} for a, b in asked(rows, np.arange(8) // 2, Known(), 9)]
    assert groups.index({2, 3}) < groups.index({0, 1})


@given(seed=st.integers(0, 999))
def test_no_question_is_repeated_or_follows_from_earlier_answers(seed):
    rows, known = sightings(OBJECTS, 1.5, seed), Known(names=np.where(OBJECTS < 2, OBJECTS, -1))
    labels = (np.arange(240) + seed % 12) // 12
    for _ in range(3):
        pairs = asked(rows, labels, known, 30)
        earlier = {frozenset(answer[:2]) for answer in known.answers}
        assert len({frozenset(pair) for pair in pairs} - earlier) == len(pairs) == 30
        assert all(known.pairs.same(*pair) is None for pair in pairs)
        answers = [Answer(a, b, bool(OBJECTS[a] == OBJECTS[b])) for a, b in pairs]
        answers[0] = answers[0]._replace(same=None)
        known = Known(names=known.names, answers=(*known.answers, *answers))


@pytest.mark.parametrize(("per_cluster", "precision"), [(12, 1), (4, 1), (24, 11 / 23)])
def test_the_intervals_hold_the_true_precision_and_number_of_individuals(
    tmp_path, per_cluster, precision
):
    objects, paths = np.arange(2400) // 12, [f"{row}.jpg" for row in range(2400)]
    labels, rng = np.arange(2400) // per_cluster, np.random.default_rng(0)
    questions = draw_random_questions(sightings(objects), labels, 40, rng)
    note_questions(tmp_path, questions, paths, clusters=labels.max() + 1)
    assert estimate(tmp_path, paths, Known()) == {}
    answers = tuple(Answer(a, b, bool(objects[a] == objects[b])) for a, b, _ in questions)
    found = estimate(tmp_path, paths, Known(answers=answers))
    for name, true in ("precision", precision), ("individuals", 200):
        low, best, high = found[name]
        assert low <= true <= high and high - low < 1.2 * true and low <= best <= high

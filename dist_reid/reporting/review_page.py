"""The review page: one pair at a time, with keys for the answer and a button that saves them."""

import hashlib
import json
from pathlib import Path

from dist_reid.data.sets import ImageSet
from dist_reid.data.tables import guarded
from dist_reid.labelling.answers import WrittenAnswer
from dist_reid.labelling.questions import Question
from dist_reid.reporting.pages import pictures, write_html

MOST_QUESTIONS = 2000
_OTHERS = 4  # of each side's group
_LARGE, _SMALL = (480, 480), (128, 128)
_WORDS = {True: "yes", False: "no", None: "unsure"}


def write_review_page(
    path: Path, images: ImageSet, questions: list[Question], earlier: list[WrittenAnswer]
) -> None:
    sides = [[side[: 1 + _OTHERS].tolist() for side in question] for question in questions]
    asked = sorted({side[0] for pair in sides for side in pair})
    others = sorted({row for pair in sides for side in pair for row in side[1:]} - set(asked))
    paths = {row: guarded(images.paths[row], "./") for row in asked}
    data = {
        "questions": sides,
        "paths": paths,
        "earlier": [[guarded(x.a, "./"), guarded(x.b, "./"), _WORDS[x.same]] for x in earlier],
    }
    # The browser keeps progress under this key, so another page never takes it for its own.
    key = hashlib.sha256(json.dumps([str(images.root), sides, paths]).encode()).hexdigest()
    urls = pictures(images, asked, _LARGE) | pictures(images, others, _SMALL)
    write_html(path, "review.html", data=data | {"key": key, "pictures": urls})

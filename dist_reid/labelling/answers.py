"""Files of answers: a row for each pair of images, saying whether they show one object."""

import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from dist_reid.console import say
from dist_reid.data.tables import read_table
from dist_reid.errors import UserError
from dist_reid.labelling.known import Answer, Known

_COLUMNS = {"a": ["path_a", "image_a"], "b": ["path_b", "image_b"], "same": ["answer", "match"]}
_MEANINGS = (
    dict.fromkeys(("yes", "y", "true", "1", "1.0", "same"), True)
    | dict.fromkeys(("no", "n", "false", "0", "0.0", "different"), False)
    | dict.fromkeys(("", "unsure", "?", "skip", "maybe", "unknown", "n/a"), None)
)
_LINES_NAMED = 20


class WrittenAnswer(NamedTuple):
    a: str
    b: str
    same: bool | None
    line: int


def read_answers(file: str | None) -> list[WrittenAnswer]:
    if file is None:
        return []
    answers = []
    for line, row in read_table(Path(file).expanduser(), _COLUMNS, required=list(_COLUMNS)):
        if row["same"].lower() not in _MEANINGS:
            raise UserError(
                f"{file}, line {line}: same is {row['same']!r}. Write yes, no or unsure."
            )
        if not (row["a"] and row["b"]):
            raise UserError(
                f"{file}, line {line}: a path is missing. Fill it in or remove the row."
            )
        answers.append(WrittenAnswer(row["a"], row["b"], _MEANINGS[row["same"].lower()], line))
    return answers


def answers_about(paths: Sequence[str], written: list[WrittenAnswer]) -> tuple[Answer, ...]:
    """Those about two of these images. The others are counted."""
    if not written:
        return ()
    find, answers, lost = finder(paths), [], []
    for answer in written:
        a, b = find(answer.a), find(answer.b)
        if a is None or b is None:
            lost.append(f"line {answer.line}, {answer.a if a is None else answer.b!r}")
        else:
            answers.append(Answer(a, b, answer.same, answer.line))
    if not answers:
        raise UserError(
            f"No answer in data.answers is about these images ({lost[0]}). Write paths as"
            f" `review` does, such as {paths[0]!r}."
        )
    if lost:
        say(f"Leaving out {len(lost):,} answers about other images, such as {lost[0]}.", "yellow")
    return tuple(answers)


def finder(paths: Sequence[str]) -> Callable[[str], int | None]:
    """A path's row. It may have been written from a folder above or below, if only one fits."""
    rows = {_parts(path): row for row, path in enumerate(paths)}
    by_name = defaultdict(list)
    for parts in rows:
        by_name[parts[-1]].append(parts)

    def find(path: str) -> int | None:
        if (wanted := _parts(path)) in rows or not wanted:
            return rows.get(wanted)
        fitting = [x for x in by_name[wanted[-1]] if x[-len(wanted) :] == wanted[-len(x) :]]
        return rows[fitting[0]] if len(fitting) == 1 else None

    return find


def name_contradictions(known: Known) -> None:
    if lines := sorted(answer.line for answer in known.pairs.contradictions):
        named = ", ".join(map(str, lines[:_LINES_NAMED])) + ", ..." * (len(lines) > _LINES_NAMED)
        say(
            f"Setting aside {len(lines):,} answers that contradict a name or other answers:"
            f" data.answers, line {named}.",
            "yellow",
        )


def _parts(path: str) -> tuple[str, ...]:
    return PurePosixPath(unicodedata.normalize("NFC", path).replace("\\", "/")).parts

"""What is known of the images, as statements that two are one object or are not.

Names outrank answers, and answers outrank tracks. Among answers, a no outranks a yes: a wrong yes
would merge two whole objects.
"""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

_NAMES = 0  # the statement that all names differ


class Answer(NamedTuple):
    a: int
    b: int
    same: bool | None
    """None for "unsure"."""
    line: int = 0


@dataclass(frozen=True)
class Known:
    """Each array has a code for each image, and -1 where there is none."""

    cameras: np.ndarray | None = None
    tracks: np.ndarray | None = None
    frames: np.ndarray | None = None
    names: np.ndarray | None = None
    answers: tuple[Answer, ...] = ()

    def subset(self, rows: np.ndarray) -> "Known":
        """Of these images alone."""
        codes = (self.cameras, self.tracks, self.frames, self.names)
        cameras, tracks, frames, names = (None if x is None else x[rows] for x in codes)
        places = {row: place for place, row in enumerate(rows.tolist())} if self.answers else {}
        kept = (x for x in self.answers if x.a in places and x.b in places)
        answers = tuple(x._replace(a=places[x.a], b=places[x.b]) for x in kept)
        return Known(cameras, tracks, frames, names, answers)

    @cached_property
    def pairs(self) -> "KnownPairs":
        """What the names and answers imply."""
        pairs = KnownPairs()
        named = [] if self.names is None else np.flatnonzero(self.names >= 0).tolist()
        firsts: dict[int, int] = {}
        for image in named:
            assert self.names is not None
            first = pairs.parents[image] = firsts.setdefault(self.names[image], image)
            pairs.statements[first].add(_NAMES)
        for number, answer in enumerate(self.answers, _NAMES + 1):
            if answer.same is False and not pairs.part(answer.a, answer.b, number):
                pairs.contradictions.append(answer)
        pairs.contradictions += [x for x in self.answers if x.same and not pairs.join(x.a, x.b)]
        return pairs


@dataclass
class KnownPairs:
    """A union-find over the named and answered images. Roots that share a statement differ."""

    parents: dict[int, int] = field(default_factory=dict)
    statements: defaultdict[int, set[int]] = field(default_factory=lambda: defaultdict(set))
    contradictions: list[Answer] = field(default_factory=list)
    """The answers that were set aside."""

    def root(self, image: int) -> int:
        while (parent := self.parents.get(image, image)) != image:
            image = self.parents[image] = self.parents[parent]
        return image

    def same(self, a: int, b: int) -> bool | None:
        """Whether two images are one object, or None if that does not follow."""
        a, b = self.root(a), self.root(b)
        if a == b:
            return True
        return (
            None if self.statements.get(a, set()).isdisjoint(self.statements.get(b, ())) else False
        )

    def join(self, a: int, b: int) -> bool:
        """Make two images one object, unless they are known to differ."""
        if (same := self.same(a, b)) is not None:
            return same
        small, large = sorted(map(self.root, (a, b)), key=lambda root: len(self.statements[root]))
        self.parents[small] = self.parents[large] = large
        self.statements[large] |= self.statements.pop(small)
        return True

    def part(self, a: int, b: int, statement: int) -> bool:
        """Make two images different objects, unless they are known to be one."""
        if self.same(a, b):
            return False
        for root in map(self.root, (a, b)):
            self.parents[root] = root
            self.statements[root].add(statement)
        return True

    def copy(self) -> "KnownPairs":
        statements = {root: set(numbers) for root, numbers in self.statements.items()}
        return replace(self, parents=dict(self.parents), statements=defaultdict(set, statements))

    def groups(self, count: int) -> np.ndarray:
        """[count]: each image's root, or -1 if nothing is known of it."""
        groups = np.full(count, -1)
        groups[list(self.parents)] = [self.root(image) for image in self.parents]
        return groups

    def apart(self, count: int) -> csr_array:
        """[count, statements], with each root's."""
        entries = [
            (root, number) for root, numbers in self.statements.items() for number in numbers
        ]
        roots, numbers = np.array(entries, np.int64).reshape(-1, 2).T
        ones = np.ones(len(roots), np.int32)
        return csr_array((ones, (roots, numbers)), (count, numbers.max(initial=0) + 1))

"""The shape of a benchmark: contenders that do the same job on the same input."""

from collections.abc import Callable
from dataclasses import dataclass, field

# Imports and builds its input, untimed, and returns the work to time. Each runs in a process of
# its own, so that peak memory is its alone. The work may return figures to print beside its time.
Contender = Callable[[], Callable[[], dict[str, float] | None]]


class Unavailable(Exception):
    """Raised by a contender that is not installed, or whose data is absent."""


@dataclass(frozen=True)
class Case:
    stage: str
    input: str
    ours: Contender
    peers: dict[str, Contender] = field(default_factory=dict)
    size: str = "usual"  # "small", "usual", "large" (minutes) or "huge" (tens of minutes)
    device: str = "cpu"

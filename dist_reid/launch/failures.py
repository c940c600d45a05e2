"""What ended a rank, in a form that can travel to the process that tells the user."""

import traceback
from collections.abc import Iterable
from typing import Literal, NamedTuple, get_args

from dist_reid.distributed.rendezvous import is_lost_contact
from dist_reid.distributed.world import World
from dist_reid.errors import Interrupted, UserError

# Causes come before their effects.
Kind = Literal["mistake", "crash", "death", "echo", "interrupted", "lost contact"]


class RankError(RuntimeError):
    """An unexpected exception in another process. The message holds its traceback."""


class Failure(NamedTuple):
    kind: Kind
    rank: int
    message: str

    def as_error(self) -> Exception:
        if self.kind == "interrupted":
            return Interrupted(self.message)
        return (RankError if self.kind in ("crash", "echo") else UserError)(self.message)


def describe(error: BaseException, rank: int) -> Failure:
    if isinstance(error, Interrupted):
        return Failure("interrupted", rank, str(error))
    if isinstance(error, UserError):
        return Failure("mistake", rank, str(error))
    if is_lost_contact(error):
        return Failure(
            "lost contact",
            rank,
            f"Rank {rank} lost contact with another rank, which was killed or cut off."
            f" The same command continues a run from its last checkpoint.\n({error})",
        )
    trace = "".join(traceback.format_exception(error)).rstrip()
    # World.on_each repeats one rank's exception on the others, without its traceback.
    *_, (origin, _) = traceback.walk_tb(error.__traceback__)
    kind: Kind = "echo" if origin.f_code is World.on_each.__code__ else "crash"
    return Failure(kind, rank, f"Rank {rank} failed.\n{trace}")


def root_cause(failures: Iterable[Failure]) -> Failure:
    """The one to report of several ranks' failures."""
    return min(failures, key=lambda failure: (get_args(Kind).index(failure.kind), failure.rank))

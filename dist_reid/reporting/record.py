"""An epoch's record: what training fills in, metrics.jsonl holds and the report reads."""

import json
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from dist_reid.errors import UserError
from dist_reid.files import atomic_write


class Record(BaseModel, extra="allow"):
    """What was never set is left out of the file. Another release's keys are kept."""

    epoch: int
    images: int = 0
    clusters: int = 0
    outliers: int = 0
    eps: float | None = None
    neighborhood: dict[str, Any] | None = None
    loss: float | None = None
    losses: dict[str, float] = {}
    learning_rate: float | None = None
    seconds: dict[str, float] = {}
    mean_ap: float | None = None
    rank1: float | None = None
    cmc: list[float] = []
    protocol: dict[str, Any] = {}
    stability: float | None = None
    cross_camera_share: float | None = None
    largest_share: float | None = None
    estimates: dict[str, Any] = {}
    clustering: dict[str, float] = {}
    clustering_uncalibrated: dict[str, float] = {}

    @property
    def outlier_share(self) -> float | None:
        return self.outliers / self.images if self.images else None

    def as_dict(self) -> dict[str, Any]:
        return self.model_dump(exclude_unset=True)

    def line(self, epochs: int) -> str:
        """For the terminal."""
        parts = [f"epoch {self.epoch:{len(str(epochs))}}/{epochs}"]
        if self.epoch:
            parts += [f"{self.clusters:5,} clusters", f"{self.outliers:5,} outliers"]
            parts += [f"eps {self.eps:.3f}"] if self.eps else []
            parts += [f"loss {self.loss:.3f}", f"{sum(self.seconds.values()):5.1f} s"]
        else:
            parts.append("the starting model")
        if self.mean_ap is not None:
            parts += [f"mAP {self.mean_ap:.1%}", f"rank-1 {self.rank1:.1%}"]
            parts += [f"({self.protocol['set']} set)"] if self.protocol else []
        return "  ".join(parts)


def write_records(path: Path, records: list[Record]) -> None:
    with atomic_write(path) as partial:
        partial.write_text("".join(f"{json.dumps(record.as_dict())}\n" for record in records))


def read_records(path: Path) -> list[Record]:
    """The finished epochs, in order. A run that has finished none may have no file."""
    lines = path.read_bytes().splitlines(keepends=True) if path.exists() else []
    records = {}
    for number, line in enumerate(lines, 1):
        try:
            record = Record.model_validate_json(line)
        except ValidationError as error:
            if line.isspace() or not line.endswith(b"\n"):  # Blank, or still being written.
                continue
            raise UserError(f"Line {number} of {path} is damaged. Remove that line.") from error
        records[record.epoch] = record
    return [records[epoch] for epoch in sorted(records)]

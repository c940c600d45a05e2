"""The lines of a run's metrics.jsonl, as the report reads them."""

from pathlib import Path

from pydantic import BaseModel, ValidationError

from dist_reid.errors import UserError


class Record(BaseModel):
    """One epoch. Keys that the report does not use are ignored."""

    epoch: int
    images: int = 0
    clusters: int = 0
    outliers: int = 0
    eps: float | None = None
    loss: float | None = None
    learning_rate: float | None = None
    seconds: dict[str, float] = {}
    mean_ap: float | None = None
    rank1: float | None = None
    cmc: list[float] = []
    stability: float | None = None
    cross_camera_share: float | None = None
    largest_share: float | None = None
    clustering: dict[str, float] = {}
    clustering_uncalibrated: dict[str, float] = {}

    @property
    def outlier_share(self) -> float | None:
        return self.outliers / self.images if self.images else None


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

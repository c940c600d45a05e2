"""What a model file says about itself."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, JsonValue

from dist_reid.algorithms.same_object import SameObjectScale


class ModelSpec(BaseModel):
    """Everything needed to build a network and to feed it."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    backbone: str
    options: dict[str, JsonValue] = Field(default_factory=dict)
    input_size: tuple[int, int]
    mean: tuple[float, float, float]
    std: tuple[float, float, float]
    stem: Literal["patch", "ics"] = "patch"
    stripes: int = 0
    shortcut: bool = False
    mirror: bool = False
    whiten: bool = False
    # From format 2.
    same_object: SameObjectScale | None = None
    width: int | None = Field(None, gt=0, le=16_384)
    """Of an embedding, if the whitening narrows it."""
    mirror_shift: tuple[int, int] | None = None
    """Pixels up and to the right."""

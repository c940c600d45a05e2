"""What a model file says about itself."""

from typing import Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field


class SameObjectScale(NamedTuple):
    """P(two images show one object) = sigmoid(slope * (cosine - midpoint))."""

    midpoint: float
    slope: float


class ModelSpec(BaseModel):
    """Everything needed to build a network and to feed it."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    backbone: str
    options: dict[str, int] = Field(default_factory=dict)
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

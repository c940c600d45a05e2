"""Every setting, with its type, range and meaning."""

import re
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

DEMO_DATA = "builtin:demo"


def _split(text: Any) -> Any:
    """Read "256x128", "150:250" and "[0.5, 0.5, 0.5]" as lists."""
    return re.split(r"[\sx,:]+", text.strip("[]() ")) if isinstance(text, str) else text


Count = Annotated[int, Field(ge=0)]
Span = Annotated[tuple[Count, Count], BeforeValidator(_split)]


class Section(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True
    )


class DataConfig(Section):
    path: str | None = None
    """A data set's folder, any folder of images, a CSV manifest, or `builtin:demo`."""
    folders: Literal["ignore", "identity", "camera"] = "ignore"
    """What the name of an image's folder means, in a plain folder tree."""
    pattern: str | None = None
    """A regular expression for file paths, with the groups `identity`, `camera` or `track`."""
    use_cameras: bool = True
    """Whether training is told the cameras. Evaluation always is."""
    split_seed: Count = 0
    """Halves the identities of a labelled set that comes with no split."""
    train_identities: Span | None = None
    """Train on identities START:STOP of the training split, in sorted order."""
    test_identities: Span | None = None
    """Evaluate on identities START:STOP of the test split, without distractors."""
    validation_identities: Span | None = None
    """Hold out these training identities, and evaluate on them in place of the test split."""
    cache_gb: float = Field(64, ge=0)
    """The most that a split's decoded images may take on disk. A larger split streams."""

"""What each tracker feeds a re-ID model, and what it makes of the cosines."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import yaml

_USUAL_BOX_AREA = 128 * 64  # pixels


@dataclass(frozen=True)
class Convention:
    """A program feeds (pixel - mean) / std, in RGB, where a pixel runs from 0 to 255."""

    description: str
    mean: tuple[float, float, float] = (0, 0, 0)
    std: tuple[float, float, float] = (1, 1, 1)
    box_gain: float = 1
    box_pad: int = 0
    """Before it crops, it grows a box's sides by that factor, and then by this many pixels."""

    def margins(self, input_size: tuple[int, int]) -> tuple[int, int]:
        """The rows and columns that this adds at each edge, for a box of a usual size."""
        pad = self.box_pad * math.sqrt(math.prod(input_size) / _USUAL_BOX_AREA)
        rows, columns = (round((side * (self.box_gain - 1) + pad) / 2) for side in input_size)
        return rows, columns


@dataclass(frozen=True)
class Tracker:
    convention: Convention
    threshold: float
    """The least cosine that it takes for a match, by default."""
    setting: Callable[[float], str]
    """The setting that moves that threshold to another cosine."""


PIXELS = Convention("RGB from 0 to 255")

# The botsort.yaml of BoxMOT 25.0 and of Ultralytics 8.4; DeepStream's documented default.
TRACKERS = {
    "boxmot": Tracker(
        Convention(
            "RGB / 255, less ImageNet's mean, over its deviation",
            mean=(255 * 0.485, 255 * 0.456, 255 * 0.406),
            std=(255 * 0.229, 255 * 0.224, 255 * 0.225),
        ),
        threshold=0.38,
        setting=lambda cosine: f"appearance_thresh={1 - cosine:.2f}",
    ),
    "ultralytics": Tracker(
        Convention("RGB from 0 to 1", std=(255, 255, 255), box_gain=1.02, box_pad=10),
        threshold=0.6,
        setting=lambda cosine: f"appearance_thresh: {(1 + cosine) / 2:.2f}",
    ),
    "deepstream": Tracker(
        PIXELS,
        threshold=0.8,
        setting=lambda cosine: f"minMatchingScore4ReidSimilarity: {cosine:.2f}",
    ),
}


def tracker_config(
    name: str, model: Path, input_size: tuple[int, int], width: int, threshold: float
) -> str | None:
    """The YAML that makes a tracker use an exported model.

    Args:
        name: A key of `TRACKERS`.
        model: The ONNX file.
        input_size: Its height and width.
        width: The length of its embeddings.
        threshold: The cosine at which a match is as likely as not.

    Returns:
        A whole tracker file for Ultralytics, a section for DeepStream, and None for BoxMOT.
    """
    settings: dict[str, object]
    if name == "ultralytics":  # It has no defaults for the keys that a file leaves out.
        settings = {
            "tracker_type": "botsort",
            "with_reid": True,
            "model": str(model.absolute()),
            "appearance_thresh": round((1 + threshold) / 2, 2),
            # At its default of 0.5, appearance decides little that overlap has not decided.
            "proximity_thresh": 0.2,
            "track_high_thresh": 0.25,
            "track_low_thresh": 0.1,
            "new_track_thresh": 0.25,
            "track_buffer": 30,
            "match_thresh": 0.8,
            "fuse_score": True,
            "gmc_method": "sparseOptFlow",
        }
        return yaml.safe_dump(settings, sort_keys=False, allow_unicode=True, width=10_000)
    if name == "deepstream":
        settings = {
            "reidType": 2,
            "onnxFile": str(model.absolute()),
            "batchSize": 100,
            "workspaceSize": 1000,
            "networkMode": 0,
            "inferDims": [3, *input_size],
            "inputOrder": 0,
            "colorFormat": 0,
            "offsets": [0.0, 0.0, 0.0],
            "netScaleFactor": 1.0,
            "keepAspc": 0,
            "reidFeatureSize": width,
            "addFeatureNormalization": 0,
        }
        return yaml.safe_dump(
            {"ReID": settings},
            sort_keys=False,
            allow_unicode=True,
            width=10_000,
            default_flow_style=None,
        )
    return None

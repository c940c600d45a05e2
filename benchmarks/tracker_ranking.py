"""Top-1 on the same true boxes through dist-reid's Encoder and through each tracker's own class.

It needs dist_reid, boxmot and ultralytics, in an environment of their own.
"""

import argparse
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

from benchmarks.tracking import SEQUENCES

APART = 2  # Seconds. Nearer frames of a query's own track are too easy, and are left out.


def main() -> None:
    options = _parse_options()
    os.environ.update(YOLO_AUTOINSTALL="false", YOLO_OFFLINE="true")
    import cv2

    from dist_reid import Encoder
    from dist_reid.data.boxes.cutting import crop_names, cut_boxes
    from dist_reid.data.boxes.matching import match_boxes
    from dist_reid.data.boxes.recordings import find_recordings
    from dist_reid.data.boxes.selection import Rules, select_boxes

    encoder, hits = Encoder.load(options.model), {}
    with tempfile.TemporaryDirectory() as scratch:
        trackers = _trackers(options.model, Path(scratch))
        for sequence in (options.data.absolute() / name for name in options.sequences):
            found = match_boxes(find_recordings(sequence), sequence, sequence / "gt/gt.txt", None)
            ((recording, boxes),) = found.items()
            boxes, _ = select_boxes(recording, boxes, Rules(every=round(recording.rate / 2)))
            folder = Path(scratch, sequence.name)
            cut_boxes(recording, boxes, folder, lambda _: None)
            rows = {name: [] for name in trackers}
            for position in np.unique(boxes["position"]):
                image = cv2.imread(str(recording.path / recording.images[position]))
                for name, embed in trackers.items():
                    rows[name].extend(embed(image, boxes["corners"][boxes["position"] == position]))
            ours = encoder([folder / name for name in crop_names(recording, boxes)])
            for name, embeddings in ({"dist-reid": ours} | rows).items():
                right = _top_1(
                    np.array(embeddings), boxes["track"], boxes["frame"] / recording.rate
                )
                hits.setdefault(name, []).append(right)
    print(f"| Top-1, % | {' | '.join(options.sequences)} | All |")
    print("|---" * (len(options.sequences) + 2) + "|")
    for name, parts in hits.items():
        cells = (f"{100 * part.mean():.1f}" for part in [*parts, np.concatenate(parts)])
        print(f"| {name} | {' | '.join(cells)} |")
    print(f"{sum(map(len, hits['dist-reid'])):,} queries.")


def _trackers(model: Path, folder: Path) -> dict[str, Callable]:
    """Functions from a BGR frame and its boxes' corners to their embeddings."""
    from boxmot.reid.core.runtime import ReID as BoxmotReID
    from ultralytics.trackers.utils.reid import ReID as UltralyticsReID
    from ultralytics.utils.ops import xyxy2xywh

    from dist_reid.commands.export import run_export

    for name in "boxmot", "ultralytics":
        run_export(model, folder / f"{name}.onnx", [], tracker=name)
    ultralytics = UltralyticsReID(str(folder / "ultralytics.onnx"), device="cpu")
    return {
        "BoxMOT": BoxmotReID(folder / "boxmot.onnx", device="cpu"),
        "Ultralytics": lambda image, corners: ultralytics(image, xyxy2xywh(corners)),
    }


def _top_1(embeddings: np.ndarray, tracks: np.ndarray, seconds: np.ndarray) -> np.ndarray:
    """For each box that has a match, whether the nearest box is one."""
    same = tracks[:, None] == tracks
    near = same & (np.abs(seconds[:, None] - seconds) < APART)
    best = np.where(near, -np.inf, embeddings @ embeddings.T).argmax(1)
    return (tracks[best] == tracks)[(same & ~near).any(1)]


def _parse_options() -> argparse.Namespace:
    prog = "python -m benchmarks.tracker_ranking"
    parser = argparse.ArgumentParser(prog=prog, description=__doc__)
    parser.add_argument("data", type=Path, metavar="MOT", help="the folder of sequences")
    parser.add_argument("model", type=Path, metavar="MODEL")
    parser.add_argument("--sequences", nargs="+", default=SEQUENCES, metavar="NAME")
    return parser.parse_args()


if __name__ == "__main__":
    main()

"""Track MOTChallenge sequences with Ultralytics' BoT-SORT, and score the tracks with TrackEval.

It needs ultralytics, lapx and trackeval, in an environment of their own, and not dist_reid.
"""

import argparse
import hashlib
import os
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import yaml

SEQUENCES = ["MOT16-09", "MOT16-11", "PETS09-S2L1"]
NO_REID, TRUTH = "none", "true identities"
LEAST_SCORE = 0.1  # BoT-SORT ignores detections below it, so they need no embedding.


def main() -> None:
    options = _parse_options()
    os.environ.update(YOLO_AUTOINSTALL="false", YOLO_OFFLINE="true")
    changes = {key: yaml.safe_load(value) for key, value in options.set}
    models = {NO_REID: None} | {model.stem: model for model in options.models}
    if options.models:  # What knowing who is who would give, at the last model's settings.
        models[TRUTH] = options.models[-1]
    print(f"| Re-ID | {' | '.join(options.sequences)} | All |")
    print("|---" * (len(options.sequences) + 2) + "|")
    for name, model in models.items():
        scores = []
        for sequence in (options.data / sequence for sequence in options.sequences):
            tracks = options.out / name / f"{sequence.name}.txt"
            tracks.parent.mkdir(parents=True, exist_ok=True)
            rows = track(sequence, model, changes, options.out / "cache", name == TRUTH)
            np.savetxt(tracks, rows, "%d,%d,%.2f,%.2f,%.2f,%.2f,%.3f,-1,-1,-1")
            scores.append(score(sequence, tracks))
        cells = " | ".join(_describe(*counts) for counts in [*scores, np.sum(scores, axis=0)])
        print(f"| {name} | {cells} |", flush=True)
    print("Each cell is IDF1 in %, and identity switches.")


def track(
    sequence: Path, model: Path | None, changes: dict[str, Any], cache: Path, oracle: bool
) -> np.ndarray:
    """Rows of frame, track, left, top, width, height and score.

    The camera's motion and the embeddings come from Ultralytics' own classes. They do not depend
    on the tracks, so they are kept in `cache`, and trying other settings takes seconds.
    """
    from ultralytics.engine.results import Boxes
    from ultralytics.trackers.bot_sort import BOTSORT
    from ultralytics.utils import ROOT

    file = model.with_suffix(".yaml") if model else ROOT / "cfg/trackers/botsort.yaml"
    settings = yaml.safe_load(file.read_text()) | changes | {"model": "auto"}  # Embeddings given.
    tracker = BOTSORT(SimpleNamespace(**settings))
    frames, boxes = _detections(sequence)
    motions = _cached(
        cache / f"{sequence.name}-{settings['gmc_method']}.npy",
        lambda: np.array([tracker.gmc.apply(image) for image in _images(sequence)]),
    )
    embeddings = model and _cached(
        cache / f"{sequence.name}-{hashlib.sha256(model.read_bytes()).hexdigest()[:16]}.npy",
        lambda: _embed(sequence, model),
    )
    if oracle:
        embeddings = _true_identities(sequence)
    rows, image = [], np.zeros((1, 1, 3), np.uint8)
    for frame, motion in enumerate(motions, 1):
        tracker.gmc.apply = lambda *_, motion=motion: motion
        here = frames == frame
        found = tracker.update(Boxes(boxes[here], (1, 1)), image, model and embeddings[here])
        rows += [(frame, n, x, y, x2 - x, y2 - y, s) for x, y, x2, y2, n, s, *_ in found]
    return np.array(rows)


def score(sequence: Path, tracks: Path) -> list[int]:
    """TrackEval's IDTP, IDFP, IDFN and IDSW, by the rules of the sequence's own benchmark."""
    with redirect_stdout(StringIO()):
        from trackeval import datasets, metrics

        dataset = datasets.MotChallenge2DBox(
            {
                "GT_FOLDER": str(sequence.parent),
                "TRACKERS_FOLDER": str(tracks.parents[1]),
                "TRACKERS_TO_EVAL": [tracks.parent.name],
                "TRACKER_SUB_FOLDER": "",
                "SKIP_SPLIT_FOL": True,
                "SEQ_INFO": {sequence.name: None},
                "BENCHMARK": "MOT16" if sequence.name.startswith("MOT") else "MOT15",
            }
        )
        raw = dataset.get_raw_seq_data(tracks.parent.name, sequence.name)
        data = dataset.get_preprocessed_seq_data(raw, "pedestrian")
        counts = metrics.Identity().eval_sequence(data) | metrics.CLEAR().eval_sequence(data)
    return [int(counts[name]) for name in ("IDTP", "IDFP", "IDFN", "IDSW")]


def _detections(sequence: Path) -> tuple[np.ndarray, np.ndarray]:
    """Frames, and rows of corners, score and class. The scores are margins: clip them to 1."""
    rows = np.loadtxt(sequence / "det" / "det.txt", delimiter=",", dtype=np.float32)
    rows = rows[rows[:, 6] >= LEAST_SCORE]
    frames, _, x, y, width, height, scores = rows[np.argsort(rows[:, 0], kind="stable"), :7].T
    return frames, np.stack([x, y, x + width, y + height, scores.clip(max=1), 0 * x], axis=1)


def _embed(sequence: Path, model: Path) -> np.ndarray:
    from ultralytics.trackers.utils.reid import ReID
    from ultralytics.utils.ops import xyxy2xywh

    encoder, (frames, boxes) = ReID(str(model), device="cpu"), _detections(sequence)
    rows = []
    for frame, image in enumerate(_images(sequence), 1):
        rows += encoder(image, xyxy2xywh(boxes[frames == frame, :4]))
    blank = np.zeros_like(next(row for row in rows if row is not None))
    return np.array([blank if row is None else row for row in rows])


def _true_identities(sequence: Path) -> np.ndarray:
    """A random direction for each true person, and for each detection that covers none."""
    from ultralytics.utils.metrics import bbox_ioa

    (frames, boxes), rng = _detections(sequence), np.random.default_rng(0)
    truth = np.loadtxt(sequence / "gt" / "gt.txt", delimiter=",")
    truth[:, 4:6] += truth[:, 2:4]
    rows, people = (rng.normal(size=(n, 256)) for n in (len(frames), int(truth[:, 1].max()) + 1))
    for row, (frame, box) in enumerate(zip(frames, boxes, strict=True)):
        present = truth[truth[:, 0] == frame]
        overlaps = bbox_ioa(box[None, :4], present[:, 2:6], iou=True)[0]
        if overlaps.max(initial=0) >= 0.5:
            rows[row] = people[int(present[overlaps.argmax(), 1])]
    return rows.astype(np.float32)


def _images(sequence: Path) -> Iterator[np.ndarray]:
    import cv2

    return (cv2.imread(str(file)) for file in sorted(sequence.glob("img1/*.jpg")))


def _cached(file: Path, make: Callable[[], np.ndarray]) -> np.ndarray:
    if not file.exists():
        file.parent.mkdir(parents=True, exist_ok=True)
        np.save(file, make())
    return np.load(file)


def _describe(matched: int, false: int, missed: int, switches: int) -> str:
    return f"{200 * matched / (2 * matched + false + missed):.1f}, {switches}"


def _parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.tracking", description=__doc__)
    add = parser.add_argument
    add("data", type=Path, metavar="MOT", help="the folder of sequences")
    add("models", nargs="*", type=Path, metavar="ONNX", help="from `export --for ultralytics`")
    add("--out", type=Path, required=True, metavar="DIR", help=f"DIR/{NO_REID} has no re-ID")
    add("--sequences", nargs="+", default=SEQUENCES, metavar="NAME")
    add(
        "--set",
        nargs="+",
        default=[],
        type=lambda text: text.split("=", 1),
        metavar="KEY=VALUE",
        help="BoT-SORT's settings, for every row of the table",
    )
    return parser.parse_args()


if __name__ == "__main__":
    main()

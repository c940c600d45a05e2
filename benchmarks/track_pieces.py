"""`dist-reid cluster`, with no settings, on true tracks that are cut into pieces with gaps."""

import argparse
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np

from benchmarks.tracking import SEQUENCES
from dist_reid.algorithms.clustering.scores import b_cubed
from dist_reid.data.boxes.recordings import find_recordings
from dist_reid.data.tables import read_table

PIECE, GAP = 2, 1  # seconds
_MOST_PIECES = 1000  # A piece's number is this times its person's, plus its place.


def main() -> None:
    options = _parse_options()
    boxes, crops, table = (options.out / name for name in ("boxes", "crops", "clusters.csv"))
    boxes.mkdir(parents=True, exist_ok=True)
    for name in options.sequences:
        np.savetxt(boxes / f"{name}.txt", _pieces(options.data / name), "%g", ",")
    _run("crop", options.data, "--boxes", boxes, "--out", crops)
    _run("cluster", options.model, crops, "--out", table)

    names = ["camera", "track", "frame", "cluster"]
    rows = [row for _, row in read_table(table, dict.fromkeys(names, ()), names)]
    tracks, frames, clusters = (np.array([int(row[name]) for row in rows]) for name in names[1:])
    cameras = np.array([options.sequences.index(row["camera"]) for row in rows])
    tracks += cameras * _MOST_PIECES**2
    people = tracks // _MOST_PIECES
    print("| Sequence | People | Pieces | Clusters | B-cubed F of pieces | Of clusters |")
    print("|---" * 6 + "|")
    for number, name in enumerate([*options.sequences, "All"]):
        chosen = (cameras == number) | (name == "All")
        counts = [len(set(labels[chosen])) for labels in (people, tracks, clusters)]
        scores = [f"{b_cubed(x[chosen], people[chosen]):.2f}" for x in (tracks, clusters)]
        print(f"| {name} | {' | '.join(map(str, counts + scores))} |")
    together = Counter(zip(cameras, frames, clusters, strict=True))
    print(f"Crops that share a frame and a cluster: {sum(n for n in together.values() if n > 1)}")


def _pieces(sequence: Path) -> np.ndarray:
    rows = np.loadtxt(sequence / "gt" / "gt.txt", delimiter=",")
    rate = find_recordings(sequence.absolute())[0].rate
    starts = {person: rows[rows[:, 1] == person, 0].min() for person in set(rows[:, 1])}
    seconds = (rows[:, 0] - [starts[person] for person in rows[:, 1]]) / rate
    places, offsets = np.divmod(seconds, PIECE + GAP)
    rows[:, 1] = rows[:, 1] * _MOST_PIECES + places
    return rows[offsets < PIECE]


def _run(*arguments: object) -> None:
    subprocess.run([sys.executable, "-m", "dist_reid", *map(str, arguments)], check=True)


def _parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.track_pieces", description=__doc__)
    parser.add_argument("data", type=Path, metavar="MOT", help="the folder of sequences")
    parser.add_argument("model", type=Path, metavar="MODEL")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR")
    parser.add_argument("--sequences", nargs="+", default=SEQUENCES, metavar="NAME")
    return parser.parse_args()


if __name__ == "__main__":
    main()

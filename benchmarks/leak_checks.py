"""The CPU time of `dist-reid inspect` on 100,000 images, beside that of another checkout."""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
from itertools import cycle
from pathlib import Path
from statistics import median

from benchmarks.inputs import market_folder

IMAGES, PER_IDENTITY, CAMERAS = 100_000, 25, 6


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.leak_checks", description=__doc__)
    parser.add_argument("peer", type=Path, help="a checkout of 0.1.0, which has no leak checks")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    seconds: dict[Path, list[float]] = {Path(__file__).parents[1]: [], options.peer.resolve(): []}
    with tempfile.TemporaryDirectory() as folder:
        _write_set(Path(folder))
        for _ in range(options.repeats):
            for checkout, times in seconds.items():
                times.append(_inspect(checkout, folder))
                print(f"{checkout}: {times[-1]:.2f} s", flush=True)
        checks = _checks_alone(folder)
    ours, peer = map(median, seconds.values())
    print(f"The leak checks alone take {checks:.2f} s, which is {checks / ours:.1%} of ours.")
    print(f"Ours takes {ours / peer:.3f} times the peer's CPU time.")


def _write_set(root: Path) -> None:
    """Market-1501's crops under new names. Bytes after the picture make each file unique."""
    crops = [file.read_bytes() for file in (market_folder() / "query").glob("*.jpg")]
    for number, crop in zip(range(IMAGES), cycle(crops)):
        identity, shot = divmod(number, PER_IDENTITY)
        test = "query" if shot < 3 else "bounding_box_test"
        folder = root / (test if identity % 2 else "bounding_box_train")
        folder.mkdir(exist_ok=True)
        name = f"{identity + 1:04}_c{shot % CAMERAS + 1}s1_{number:06}_00.jpg"
        (folder / name).write_bytes(crop + str(number).encode())


def _checks_alone(folder: str) -> float:
    from dist_reid.config import DataConfig
    from dist_reid.data.layouts import read_listing
    from dist_reid.data.layouts.splits import split_images
    from dist_reid.data.store import with_digests
    from dist_reid.evaluation.protocol import choose_protocol

    settings = DataConfig(path=folder)
    listing = read_listing(settings)
    # Untimed, since 0.1.0 too takes each file's digest as it decodes it.
    dataset = split_images(listing, with_digests(listing.images()), settings)
    began = time.process_time()
    protocol = choose_protocol(dataset)
    protocol.why_unscorable()
    protocol.as_dict()
    return time.process_time() - began


def _inspect(checkout: Path, folder: str) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(
        [sys.executable, "-m", "dist_reid", "inspect", folder],
        cwd=checkout,
        env=os.environ | {"PYTHONPATH": str(checkout)},
        check=True,
        capture_output=True,
    )
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


if __name__ == "__main__":
    main()

"""`dist-reid search` of a saved gallery as a whole command, beside another checkout's.

One query meets a gallery of Market-1501's size. The ViT-S's weights and the rows are random.
"""

import argparse
import compileall
import os
import resource
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np
from PIL import Image

from dist_reid.data.sets import ImageSet
from dist_reid.inference.embedding_files import write_embeddings
from dist_reid.models.network import Network
from dist_reid.models.spec import ModelSpec
from dist_reid.models.storage import fingerprint, save_model

GALLERY, RUNS = 15_913, 3
SEARCH = "-m dist_reid search model.safetensors --gallery gallery.npz --query query.jpg"
IMPORT = "import gc, os; gc.disable(); import timm; os._exit(0)"


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.search_command", description=__doc__
    )
    parser.add_argument("other", type=Path, help="the folder of the other checkout")
    ours, other = Path(__file__).parents[1], parser.parse_args().other.resolve()
    contenders = {
        "dist-reid": (ours, SEARCH.split()),
        "the other checkout": (other, SEARCH.split()),
        "importing timm alone": (ours, ["-c", IMPORT]),
    }
    for checkout in ours, other:
        compileall.compile_dir(checkout / "dist_reid", quiet=1)  # as installing does
    with TemporaryDirectory() as folder:
        _write_inputs(Path(folder))
        rounds = [[_timed(*one, folder) for one in contenders.values()] for _ in range(1 + RUNS)]
    medians = np.median(rounds[1:], axis=0)  # the first round fills Numba's cache
    for name, (seconds, cpu_seconds) in zip(contenders, medians, strict=True):
        print(
            f"{name:<24}{seconds:6.2f} s {seconds / medians[0, 0]:5.2f}x  CPU {cpu_seconds:.2f} s"
        )


def _write_inputs(folder: Path) -> None:
    head = {"stripes": 4, "shortcut": True, "mirror": True, "whiten": True}
    pixels = {"input_size": (256, 128), "mean": (0.5,) * 3, "std": (0.5,) * 3}
    network = Network(ModelSpec(backbone="vit_small_patch16_224", **pixels, **head))
    save_model(network, folder / "model.safetensors")
    random = np.random.default_rng(0)
    Image.fromarray(random.integers(0, 256, (128, 64, 3), np.uint8)).save(folder / "query.jpg")
    images = ImageSet(folder, tuple(f"{number}.jpg" for number in range(GALLERY)))
    rows = random.standard_normal((GALLERY, network.width), np.float32)
    write_embeddings(folder / "gallery.npz", images, rows, fingerprint(network))


def _timed(checkout: Path, arguments: list[str], folder: str) -> tuple[float, float]:
    def clocks() -> np.ndarray:
        return np.array([perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])])

    start, environment = clocks(), os.environ | {"PYTHONPATH": str(checkout)}
    subprocess.check_output([sys.executable, *arguments], cwd=folder, env=environment)
    return tuple(clocks() - start)


if __name__ == "__main__":
    main()

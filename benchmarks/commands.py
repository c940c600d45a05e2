"""The commands that label saved embeddings, whole, and the same labelling from Python."""

import resource
import subprocess
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks import inputs
from benchmarks.measure import Case

WIDTH = 512
COMMANDS = {
    "cluster": "all.npz --out out.csv",
    "review": "all.npz --out out.csv",
    "identify": "--gallery named.npz --query all.npz --out out.csv",
}


def cases() -> list[Case]:
    contenders = {name: partial(_command, name) for name in COMMANDS} | {"pseudo_label": _python}
    return [
        Case("commands", f"{name}, generated {count:,} x {WIDTH}", partial(work, count), size=size)
        for count, size in {5_000: "usual", 50_000: "large"}.items()
        for name, work in contenders.items()
    ]


def _rows(count: int) -> inputs.Embeddings:
    given = inputs.generated(count, WIDTH)
    centred = given.rows - given.rows.mean(axis=0)  # as a whitened model's are
    return inputs.Embeddings(inputs.unit(centred), given.identities, given.cameras)


def _python(count: int):
    from dist_reid import pseudo_label

    given = _rows(count)
    pseudo_label(given.rows[:300])
    return lambda: {"clusters": pseudo_label(given.rows, cameras=given.cameras).max() + 1}


def _command(name: str, count: int):
    """A tenth of the rows, of half of the identities, are named."""
    from dist_reid.algorithms.same_object import fit_scale
    from dist_reid.data.layouts.listing import Listing
    from dist_reid.inference.embedding_files import write_embeddings
    from dist_reid.models.network import Network
    from dist_reid.models.spec import ModelSpec
    from dist_reid.models.storage import fingerprint, save_model

    held, given = TemporaryDirectory(), _rows(count)
    folder, paths = Path(held.name), [f"{row}.jpg" for row in range(count)]
    named = (given.identities % 2 == 0) & (np.arange(count) < count // 5)
    scale = fit_scale(given.rows[named], given.identities[named])
    shape = {"input_size": (128, 64), "mean": (0.5,) * 3, "std": (0.5,) * 3}
    network = Network(ModelSpec(backbone="vit_small_patch16_224", same_object=scale, **shape))
    save_model(network, folder / "model")
    for file, label, codes, rows in [
        ("all.npz", "camera", given.cameras, slice(None)),
        ("named.npz", "identity", given.identities, named),
    ]:
        images = Listing("file", folder, paths, {label: list(map(str, codes))}).images()
        write_embeddings(folder / file, images.subset(rows), given.rows[rows], fingerprint(network))

    def work() -> dict[str, float]:
        words = [sys.executable, "-m", "dist_reid", name, "model", *COMMANDS[name].split()]
        subprocess.run(words, cwd=held.name, check=True, capture_output=True)
        used = resource.getrusage(resource.RUSAGE_CHILDREN)
        return {"its CPU s": used.ru_utime + used.ru_stime, "its GB": used.ru_maxrss / 1e6}

    return work

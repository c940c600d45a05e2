"""Whole epochs on a GPU, and the labelling of a million rows. No installable peer does either."""

import statistics
import time
from functools import partial
from itertools import pairwise
from tempfile import TemporaryDirectory

from benchmarks import inputs
from benchmarks.measure import Case

EPOCHS = 4
PAPER = ("model.backbone=vit_small_patch16_224.dino", "model.weights=pretrained")


def cases() -> list[Case]:
    epochs = [
        Case(
            "Epoch", f"Market-1501, recipe {recipe}", partial(_epochs, recipe, *more), device="cuda"
        )
        for recipe, more in [("market1501", PAPER), ("default", ())]
    ]
    million = "generated 1,000,000 x 384"
    return [*epochs, Case("Labelling", million, _labelling, size="large", device="cuda")]


def _epochs(recipe: str, *settings: str):
    """From one epoch's line to the next, checkpoint included. The first and last are left out."""
    from dist_reid import fit, load_config

    fixed = [f"data.path={inputs.market_folder()}", f"train.epochs={EPOCHS}", "train.compile=true"]
    config = load_config(recipe, [*fixed, *settings])

    def work() -> dict[str, float]:
        ends: list[float] = []
        with TemporaryDirectory() as folder:
            run = fit(config, folder, ranks=1, on_epoch=lambda _: ends.append(time.perf_counter()))
        records = run.metrics[1:-1]
        lengths = [end - start for start, end in pairwise(ends[:-1])]
        return {"s an epoch": statistics.mean(lengths)} | {
            f"{stage} s": statistics.mean(record["seconds"][stage] for record in records)
            for stage in records[0]["seconds"]
        }

    return work


def _labelling():
    import torch

    from benchmarks.clustering import pseudo_label

    rows = torch.from_numpy(inputs.generated(1_000_000).rows).cuda()
    pseudo_label(rows[:3000], "auto")
    return lambda: pseudo_label(rows, "auto")[1]

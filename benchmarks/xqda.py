"""LOMO and the whole `dist-reid xqda` job. No package offers either, so no peer runs here."""

import io
import json
import os
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import dist_reid
from benchmarks.measure import Case, Unavailable
from dist_reid.config import DataConfig


def cases() -> list[Case]:
    return [
        Case("LOMO", "1,000 generated images", _lomo, size="small"),
        Case("XQDA job", "VIPeR, ten splits", partial(_job, "VIPeR")),
        Case("XQDA job", "VIPeR, ten splits, all methods", partial(_job, "VIPeR", compare=True)),
        Case("XQDA job", "CUHK01, ten splits", partial(_job, "cuhk01"), size="large"),
        Case("XQDA job", "Market-1501", partial(_job, "market1501"), size="large"),
    ]


def _lomo() -> Callable[[], dict[str, float]]:
    # Patches, not noise: neighbours that share a bin are the slower case, and the usual one.
    patches = np.random.default_rng(0).integers(0, 256, (1000, 16, 6, 3), dtype=np.uint8)
    images = patches.repeat(8, axis=1).repeat(8, axis=2)
    dist_reid.lomo(images[0])
    return lambda: {"width": dist_reid.lomo(images).shape[1]}


def _job(name: str, compare: bool = False) -> Callable[[], dict[str, float]]:
    from dist_reid.commands.xqda import METHODS, run_xqda

    folder = Path(os.environ.get("REID_DATA", ""), name)
    if not folder.is_dir():
        raise Unavailable(f"$REID_DATA/{name} is absent")
    dist_reid.lomo(np.zeros((128, 48, 3), np.uint8))  # compiles, if the cache is cold

    def work() -> dict[str, float]:
        data, methods = DataConfig(path=str(folder)), list(METHODS) if compare else []
        with TemporaryDirectory() as out, redirect_stdout(io.StringIO()) as printed:
            run_xqda(data, methods, model=None, settings=[], out=Path(out), as_json=True)
        scores = json.loads(printed.getvalue())
        return {"rank1": scores.get("xqda", scores)["rank1"]}

    return work

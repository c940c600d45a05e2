"""`dist-reid evaluate`: a model's mAP and CMC on labelled data."""

import json
from pathlib import Path

from dist_reid.console import say
from dist_reid.data.layouts import load_dataset
from dist_reid.distributed.world import World
from dist_reid.evaluation.scoring import TestSet
from dist_reid.inference.encoder import Encoder, read_settings

RANKS = (1, 5, 10, 20)


def run_evaluate(
    model: Path, data: str, settings: list[str], *, rerank: bool, as_json: bool
) -> None:
    config = read_settings([*settings, f"data.path={data}"])
    dataset = load_dataset(config.data)
    encoder = Encoder.load(model, settings)
    test = TestSet.open(dataset.query, dataset.gallery, encoder.input_size, config.data.cache_gb)
    say(
        f"{len(test.query):,} queries against {len(test.gallery):,} images"
        + ("" if dataset.presplit else f", split by data.split_seed={config.data.split_seed}")
        + (", re-ranked" if rerank else "")
    )
    world = World.alone(encoder.device)
    scores = test.score(encoder.network, world, encoder.dtype, encoder.batch_size, rerank=rerank)
    cmc = {f"rank{rank}": float(scores.cmc[rank - 1]) for rank in RANKS}
    skipped = scores.skipped_queries
    if as_json:
        print(json.dumps({"mean_ap": scores.mean_ap, **cmc, "skipped_queries": skipped}))
    else:
        shares = (f"Rank-{rank} {scores.cmc[rank - 1]:.1%}" for rank in RANKS)
        print(f"mAP {scores.mean_ap:.1%}", *shares, sep="   ")
    if skipped:
        say(f"Skipped {skipped:,} queries, which have no match in the gallery.", "yellow")

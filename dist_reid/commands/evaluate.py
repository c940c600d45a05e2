"""`dist-reid evaluate`: a model's mAP and CMC on labelled data."""

import json
from pathlib import Path
from typing import Any

from dist_reid.console import say
from dist_reid.distributed.world import World
from dist_reid.evaluation.for_model import protocol_for
from dist_reid.evaluation.scoring import TestSet
from dist_reid.inference.encoder import Encoder, read_settings
from dist_reid.ops.search import check_backend

RANKS = (1, 5, 10, 20)


def run_evaluate(
    model: Path, data: str, settings: list[str], *, rerank: bool, as_json: bool
) -> None:
    config = read_settings([*settings, f"data.path={data}"])
    protocol = protocol_for(model, config, settings)
    encoder = Encoder.load(model, [s for s in settings if "evaluation.include_trained" not in s])
    if rerank:
        check_backend(config.clustering.backend, encoder.device)
    test = TestSet.open(protocol, encoder.input_size, config.data.cache_gb)
    world = World.alone(encoder.device)
    query, gallery = test.embed(encoder.network, world, encoder.dtype, encoder.batch_size)
    scores = test.rank(query, gallery, world, rerank=rerank, backend=config.clustering.backend)
    result = {
        "mean_ap": scores.mean_ap,
        **{f"rank{rank}": float(scores.cmc[rank - 1]) for rank in RANKS},
        "skipped_queries": scores.skipped_queries,
        "reranked": rerank,
        "protocol": test.protocol.as_dict(),
    }
    print(json.dumps(result) if as_json else _in_words(result))
    if skipped := scores.skipped_queries:
        say(f"Skipped {skipped:,} queries, which have no match in the gallery.", "yellow")


def _in_words(result: dict[str, Any]) -> str:
    shares = [f"mAP {result['mean_ap']:.1%}"]
    shares += [f"Rank-{rank} {result[f'rank{rank}']:.1%}" for rank in RANKS]
    shares += ["(re-ranked)"] * result["reranked"]
    return f"{'   '.join(shares)}\n{result['protocol']['description']}"

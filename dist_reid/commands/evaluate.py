"""`dist-reid evaluate`: a model's mAP, CMC and open-set scores on labelled data."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from dist_reid.algorithms.neighbors import Searcher
from dist_reid.console import say
from dist_reid.distributed.world import World
from dist_reid.evaluation.for_model import protocol_for
from dist_reid.evaluation.open_set import open_set_scores
from dist_reid.evaluation.scoring import TestSet
from dist_reid.inference.encoder import Encoder, read_settings
from dist_reid.ops.search import check_backend, on_host

RANKS = (1, 5, 10, 20)


def run_evaluate(
    model: Path,
    data: str,
    rerank: bool,
    settings: list[str],
    world: World,
    stop_requested: Callable[[], bool] = lambda: False,
) -> dict[str, Any]:
    """Every rank calls this, and gets the scores."""
    config = read_settings([*settings, f"data.path={data}"])

    def prepare() -> tuple[Encoder, TestSet]:
        protocol = protocol_for(model, config, settings)
        of_model = [x for x in settings if "evaluation.include_trained" not in x]
        encoder = Encoder.load(model, of_model, device=world.device)
        if rerank or encoder.network.spec.same_object:
            check_backend(config.clustering.backend, world.device)
        return encoder, TestSet.open(protocol, encoder.input_size, config.data.cache_gb)

    encoder, test = world.on_each(prepare)
    how = (world, encoder.dtype, encoder.batch_size, stop_requested)
    query, gallery = test.embed(encoder.network, *how)
    scores = test.rank(query, gallery, world, rerank=rerank, backend=config.clustering.backend)
    if skipped := scores.skipped_queries:
        say(f"Skipped {skipped:,} queries, which have no match in the gallery.", "yellow")
    searcher, scale = (
        Searcher(world.device, config.clustering.backend),
        encoder.network.spec.same_object,
    )
    open_set = scale and world.on_first(
        lambda: open_set_scores(test.protocol, on_host(query), on_host(gallery), scale, searcher)
    )
    return {
        "mean_ap": scores.mean_ap,
        **{f"rank{rank}": float(scores.cmc[rank - 1]) for rank in RANKS},
        **(open_set or {}),
        "skipped_queries": skipped,
        "reranked": rerank,
        "protocol": test.protocol.as_dict(),
    }


def in_words(result: dict[str, Any]) -> str:
    shares = [f"mAP {result['mean_ap']:.1%}"]
    shares += [f"Rank-{rank} {result[f'rank{rank}']:.1%}" for rank in RANKS]
    lines = ["   ".join(shares + ["(re-ranked)"] * result["reranked"])]
    if "baks" in result:
        lines.append(
            f"With half of the identities in the gallery: {result['baks']:.1%} of known ones named"
            f" (BAKS), {result['baus']:.1%} of the others called new (BAUS)"
        )
    return "\n".join([*lines, result["protocol"]["description"]])

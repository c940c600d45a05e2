"""Train on labelled images, and set each automatic eps beside the best one in hindsight.

It takes the arguments of `dist-reid train`, for one rank. ARI counts outliers as singletons.
"""

import sys
from unittest.mock import patch

import numpy as np
from dist_reid.training.monitor import Monitor

from benchmarks.clustering import ari
from dist_reid import cli
from dist_reid.algorithms.clustering import EPS_SLACK, dbscan, jaccard_graph
from dist_reid.algorithms.clustering.auto_eps import choose_eps
from dist_reid.labelling import pipeline as pseudo_labels

FIXED = np.arange(0.1, 0.901, 0.025).round(3)


def main() -> None:
    latest = {}
    describe = Monitor.describe

    def choose(features, encoding, min_samples):
        latest.update(encoding=encoding, min_samples=min_samples)
        return choose_eps(features, encoding, min_samples)

    def compare(monitor, found, features, previous, epoch):
        identities = monitor._truth.labelled_store.images.identities
        graph = jaccard_graph(latest["encoding"], FIXED[-1] + EPS_SLACK)
        best, eps = max(
            (ari(identities, dbscan(graph, eps + EPS_SLACK, latest["min_samples"])), eps)
            for eps in FIXED
        )
        ours = ari(identities, found.labels)
        print(f"| {epoch} | {found.eps} | {ours:.3f} | {eps} | {best:.3f} |", flush=True)
        return describe(monitor, found, features, previous, epoch)

    print("| Epoch | Automatic eps | ARI | Best eps | ARI |\n|---|---|---|---|---|")
    with (
        patch.object(pseudo_labels, "choose_eps", choose),
        patch.object(Monitor, "describe", compare),
    ):
        cli.main(["train", "--ranks", "1", *sys.argv[1:]])


if __name__ == "__main__":
    main()

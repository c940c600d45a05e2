"""Train on labelled images, then set the automatic eps beside the best one in hindsight.

It takes the arguments of `dist-reid train`. ARI counts outliers as singletons.
"""

import argparse

import numpy as np

from benchmarks.clustering import ari
from dist_reid import Encoder, fit, load_config, pseudo_label
from dist_reid.data.layouts import load_dataset
from dist_reid.recipes import override

FIXED = np.arange(0.2, 0.801, 0.025).round(3).tolist()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.eps", description=__doc__)
    parser.add_argument("-c", "--config", default="demo")
    parser.add_argument("--data", default="builtin:demo")
    parser.add_argument("--out")
    parser.add_argument("settings", nargs="*")
    options = parser.parse_args()
    config = load_config(options.config, [f"data.path={options.data}", *options.settings])
    run, images = fit(config, options.out), load_dataset(config.data).train
    rows = Encoder.load(run.folder, precision="auto")(images.files())
    chosen = run.metrics[-1]["neighborhood"]
    chosen["use_cameras"] = chosen.pop("cameras")

    def score(eps: float | str) -> float:
        fixed = override(config, {"clustering": chosen | {"eps": eps}})
        return ari(images.identities, pseudo_label(rows, cameras=images.cameras, config=fixed))

    best, eps = max((score(eps), eps) for eps in FIXED)
    print(f"ARI {score('auto'):.3f} with the automatic eps, and {best:.3f} with the best, {eps}")


if __name__ == "__main__":
    main()

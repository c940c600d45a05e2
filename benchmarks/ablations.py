"""Train variants of the yardstick, and write their scores as a table. It resumes."""

import argparse
import json
import shutil
import statistics
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from benchmarks.variants import DEFAULT, GROUPS, Variant, recut

VALIDATION = "data.validation_identities=150:250"


def main() -> None:
    options = _parse_options()
    chosen = [
        variant
        for group in options.groups
        for variant in GROUPS[group]
        if options.match in variant.name
    ]
    warm = [variant for variant in chosen if variant.warm]
    cold = [variant for variant in chosen if not variant.warm]
    if warm and DEFAULT not in cold:
        cold.append(DEFAULT)
    with ProcessPoolExecutor(options.jobs, get_context("spawn")) as pool:
        for variants in cold, warm:
            runs = [(variant, seed, options) for seed in options.seeds for variant in variants]
            for (variant, seed, _), scores in zip(runs, pool.map(_train, runs), strict=True):
                print(f"{variant.name}, seed {seed}: mAP {scores['mean_ap']:.1%}", flush=True)
    table = _table(options)
    (options.out / f"{options.split}.md").write_text(table)
    print(table)


def _parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.ablations", description=__doc__)
    add = parser.add_argument
    add("--data", type=Path, required=True, help="Market-1501's folder")
    add("--out", type=Path, default=Path("runs/ablations"))
    add("--groups", nargs="+", choices=list(GROUPS), default=list(GROUPS))
    add("--match", default="", metavar="TEXT", help="only the variants with this in their name")
    add("--seeds", nargs="+", type=int, default=[0, 1])
    add("--split", choices=["validation", "test"], default="validation", help="test: final only")
    add("--jobs", type=int, default=1, help="runs at a time: a GPU takes a dozen")
    add("--epochs", type=int, help="fewer than the recipe's, with an --out of their own")
    return parser.parse_args()


def _folder(variant: Variant, options: argparse.Namespace) -> Path:
    return options.out / options.split / "".join(c if c.isalnum() else "-" for c in variant.name)


def _train(run: tuple[Variant, int, argparse.Namespace]) -> dict[str, float]:
    from dist_reid import fit, load_config
    from dist_reid.console import console
    from dist_reid.files import atomic_write

    variant, seed, options = run
    folder = _folder(variant, options) / f"seed-{seed}"
    result = folder.with_suffix(".json")
    if not result.exists():
        console.quiet = options.jobs > 1
        data = [f"data.path={options.data}", *([VALIDATION] * (options.split == "validation"))]
        if variant.cut:
            whole = load_config(variant.recipe, data).data
            manifest = recut(whole, variant.cut, options.out / options.split)
            data = [f"data.path={manifest}", "data.train_identities=", "data.test_identities="]
        settings = [*data, f"seed={seed}", "train.checkpoint_epochs=10", *variant.settings]
        if options.epochs:
            settings.append(f"train.epochs={options.epochs}")
        if variant.warm:
            settings.append(f"model.weights={_folder(DEFAULT, options) / folder.name}")
        last = fit(load_config(variant.recipe, settings), folder, ranks=1).metrics[-1]
        with atomic_write(result) as partial:
            partial.write_text(json.dumps(last))
        shutil.rmtree(folder / "checkpoints")
    return json.loads(result.read_text())


def _table(options: argparse.Namespace) -> str:
    """Every result in the folder, from this command or earlier ones."""
    lines = ["| Variant | mAP | Each seed | Rank-1 |", "|---|---|---|---|"]
    for variant in (variant for group in GROUPS.values() for variant in group):
        files = sorted(_folder(variant, options).glob("seed-*.json"))
        if results := [json.loads(file.read_text()) for file in files]:
            scores = [100 * result["mean_ap"] for result in results]
            rank1 = statistics.mean(100 * result["rank1"] for result in results)
            each = ", ".join(f"{score:.1f}" for score in scores)
            lines.append(
                f"| {variant.name} | {statistics.mean(scores):.1f} | {each} | {rank1:.1f} |"
            )
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    main()

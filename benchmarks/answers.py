"""Review between a run's epochs, with simulated answers: a script reads the true identities.

It takes the arguments of `dist-reid train`. The run in --out continues in place.
"""

import argparse
from pathlib import Path

import numpy as np

from dist_reid import fit, load_config
from dist_reid.commands.review import run_review
from dist_reid.data.layouts import load_dataset
from dist_reid.data.sets import ImageSet
from dist_reid.data.tables import read_table, write_table
from dist_reid.labelling.known import KnownPairs
from dist_reid.recipes import override
from dist_reid.training.plan import make_plan


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.answers", description=__doc__)
    add = parser.add_argument
    add("-c", "--config", default="default")
    add("--data", required=True)
    add("--out", type=Path, required=True)
    add("--count", type=int, default=600, help="of questions, over all the rounds")
    add("--after", type=int, nargs="+", default=[1, 2, 4], help="the epochs that end in a round")
    add("--random", action="store_true", help="ask about random pairs")
    add("--wrong", type=float, default=0, help="the share of the answers that is wrong")
    add("settings", nargs="*")
    options = parser.parse_args()
    config = load_config(options.config, [f"data.path={options.data}", *options.settings])
    images, out = load_dataset(config.data).train, options.out.absolute()
    epochs = make_plan(config.train, len(images), 1).epochs
    fit(override(config, {"train.epochs": options.after[0]}), out)

    listed, file, rng = (
        _manifest(images, out / "training.csv"),
        out / "answers.csv",
        np.random.default_rng(0),
    )
    truth, answers = dict(zip(listed, images.identities, strict=True)), []
    rows, implied = {path: row for row, path in enumerate(listed)}, KnownPairs()
    count = options.count // len(options.after)
    for until in *options.after[1:], epochs:
        if options.random:
            pairs = [rng.choice(listed, 2, replace=False).tolist() for _ in range(2 * count)]
        else:
            settings = ["train.precision=auto", *[f"data.answers={file}"] * bool(answers)]
            run_review(out, out / "training.csv", out / "pairs.csv", settings, count=2 * count)
            table = read_table(out / "pairs.csv", {"a": (), "b": ()}, ["a", "b"])
            pairs = [[row["a"], row["b"]] for _, row in table]
        wanted = len(answers) + count
        for a, b in pairs:
            # As on the page, a question that the answers so far imply is skipped.
            if len(answers) < wanted and implied.same(rows[a], rows[b]) is None:
                same = (truth[a] == truth[b]) != (rng.random() < options.wrong)
                answers.append([a, b, "yes" if same else "no"])
                if same:
                    implied.join(rows[a], rows[b])
                else:
                    implied.part(rows[a], rows[b], len(answers))
        write_table(file, ["a", "b", "same"], answers, paths=("a", "b"))
        last = fit(override(config, {"data.answers": file, "train.epochs": until}), out).metrics[-1]
        print(f"{len(answers)} answers: mAP {last['mean_ap']:.1%}", last["estimates"], flush=True)


def _manifest(images: ImageSet, file: Path) -> list[str]:
    """List the training images alone. Returns their paths as `review` reports them."""
    from dist_reid.data.layouts import list_images

    cameras = images.text("camera") or [""] * len(images)
    write_table(file, ["path", "camera"], zip(map(str, images.files()), cameras, strict=True))
    return list(list_images(load_config("default", {"data.path": file}).data).paths)


if __name__ == "__main__":
    main()

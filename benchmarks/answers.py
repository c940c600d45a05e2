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
from dist_reid.labelling.known import Answer, Known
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
    rows, answers = {path: row for row, path in enumerate(listed)}, []
    count = options.count // len(options.after)
    for until in *options.after[1:], epochs:
        if options.random:
            pairs = [rng.choice(listed, 2, replace=False).tolist() for _ in range(2 * count)]
        else:
            settings = ["train.precision=auto", *[f"data.answers={file}"] * bool(answers)]
            run_review(out, out / "training.csv", out / "pairs.csv", settings, count=2 * count)
            table = read_table(out / "pairs.csv", {"a": (), "b": ()}, ["a", "b"])
            pairs = [[row["a"], row["b"]] for _, row in table]
        asked = [(rows[a], rows[b]) for a, b in pairs]
        answers += simulate(asked, images.identities, answers, count, options.wrong, rng)
        written = [(listed[a], listed[b], "yes" if same else "no") for a, b, same, _ in answers]
        write_table(file, ["a", "b", "same"], written, paths=("a", "b"))
        last = fit(override(config, {"data.answers": file, "train.epochs": until}), out).metrics[-1]
        print(f"{len(answers)} answers: mAP {last['mean_ap']:.1%}", last["estimates"], flush=True)


def simulate(pairs, identities, earlier, count: int, wrong: float = 0, rng=None) -> list[Answer]:
    """Up to `count` answers. As on the page, a question that those so far imply is skipped."""
    implied, answers = Known(answers=tuple(earlier)).pairs, []
    for a, b in pairs:
        if len(answers) < count and implied.same(a, b) is None:
            same = bool(identities[a] == identities[b]) != bool(wrong and rng.random() < wrong)
            answers.append(Answer(a, b, same))
            if same:
                implied.join(a, b)
            else:
                implied.part(a, b, len(earlier) + len(answers))
    return answers


def _manifest(images: ImageSet, file: Path) -> list[str]:
    """List the training images alone. Returns their paths as `review` reports them."""
    from dist_reid.data.layouts import list_images

    cameras = images.text("camera") or [""] * len(images)
    write_table(file, ["path", "camera"], zip(map(str, images.files()), cameras, strict=True))
    return list(list_images(load_config("default", {"data.path": file}).data).paths)


if __name__ == "__main__":
    main()

"""The command line. Each command imports its job when it runs, so that `--help` is instant."""

import atexit
import gc
import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from dist_reid.console import console, say
from dist_reid.errors import Interrupted, UserError
from dist_reid.launch.mistakes import tell_once

if TYPE_CHECKING:
    from dist_reid.config import Config

EXIT_RESUMABLE = 75  # EX_TEMPFAIL: the Slurm scripts requeue on it

app = typer.Typer(
    help="Train re-identification models from unlabelled crops, and use them.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Model = Annotated[Path, Argument(metavar="MODEL", help="A run folder, model file or checkpoint.")]
Images = Annotated[Path, Argument(metavar="IMAGES", help="Images, a manifest, or an .npz.")]
Data = Annotated[str, Option(metavar="PATH", help="A data set, labelled folder or manifest.")]
Out = Annotated[Path, Option(metavar="FILE", help="The file to write.")]
Json = Annotated[bool, Option("--json", help="Print one JSON value.")]
Ranks = Annotated[int | None, Option(min=1, metavar="N", help="Default: one per GPU, or one.")]
Ray = Annotated[str | None, Option(metavar="ADDRESS", help="Run on this Ray cluster.")]
Settings = Annotated[
    list[str] | None, Argument(metavar="[KEY=VALUE]...", help="See `dist-reid config`.")
]


@app.command()
def train(
    settings: Settings = None,
    recipe: Annotated[
        str | None, Option("--config", "-c", metavar="RECIPE", help="A bundled name or a file.")
    ] = None,
    data: Annotated[str | None, Option(metavar="PATH", help="Images or a manifest.")] = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="The same one resumes.")] = None,
    ranks: Ranks = None,
    ray: Ray = None,
    local_rank: Annotated[int, Option("--local_rank", hidden=True)] = 0,  # from `deepspeed`
) -> None:
    """Train a model. With neither a recipe nor data, train the demo."""
    from dist_reid.recipes import load_config

    overrides = [*([] if data is None else [f"data.path={data}"]), *(settings or [])]
    has_data = any(setting.startswith("data.path=") for setting in overrides)
    try:
        config = load_config(recipe or ("default" if has_data else "demo"), overrides)
    except UserError as mistake:
        tell_once(mistake)

    from dist_reid.api import fit

    fit(config, out, ranks=ranks, ray=ray)


@app.command()
def crop(
    source: Annotated[
        Path,
        Argument(metavar="SOURCE", help="A video, a folder of images, or a folder of those."),
    ],
    boxes: Annotated[
        Path, Option(metavar="PATH", help="MOT or YOLO text, COCO JSON, CSV, or a folder of them.")
    ],
    out: Annotated[Path, Option(metavar="DIR", help="The same one continues.")],
    classes: Annotated[
        list[str] | None, Option("--class", metavar="NAME", help="Only this class. Repeatable.")
    ] = None,
    min_size: Annotated[int, Option(min=1, metavar="PIXELS", help="Of the shorter side.")] = 16,
    min_confidence: Annotated[float, Option(metavar="X", help="The detector's score.")] = 0.3,
    max_hidden: Annotated[
        float, Option(min=0, max=1, metavar="SHARE", help="Covered by a box in front.")
    ] = 0.5,
    every: Annotated[
        int | None, Option(min=1, metavar="N", help="One frame in N. Default: up to 5 a second.")
    ] = None,
    first_frame: Annotated[
        int | None, Option(min=0, max=1, metavar="0|1", help="Where the boxes' frames count from.")
    ] = None,
) -> None:
    """Cut boxes out of videos or images, into a folder to train on."""
    from dist_reid.commands.crop import run_crop
    from dist_reid.data.boxes.selection import Rules

    rules = Rules(min_size, min_confidence, max_hidden, every, tuple(classes or ()))
    run_crop(source, boxes, out, rules, first_frame=first_frame)


@app.command()
def evaluate(
    model: Model,
    data: Data,
    settings: Settings = None,
    rerank: Annotated[bool, Option("--rerank", help="Use k-reciprocal re-ranking.")] = False,
    as_json: Json = False,
    ranks: Ranks = None,
    ray: Ray = None,
) -> None:
    """Score a model on labelled data: mAP, CMC, and known or new."""
    from dist_reid.commands.evaluate import in_words, run_evaluate
    from dist_reid.commands.ranks import run_command

    result = run_command(run_evaluate, (model, data, rerank), settings or [], ranks, ray)
    if result:
        print(json.dumps(result) if as_json else in_words(result))


@app.command()
def inspect(
    path: Annotated[str, Argument(metavar="PATH")], settings: Settings = None, as_json: Json = False
) -> None:
    """Show how a folder or manifest is understood, and what is skipped."""
    from dist_reid.commands.inspect import inspect_data

    config = _config_for(path, settings)
    inspect_data(config.data, as_json=as_json, include_trained=config.evaluation.include_trained)


@app.command()
def embed(
    model: Model,
    images: Images,
    out: Out,
    settings: Settings = None,
    ranks: Ranks = None,
    ray: Ray = None,
) -> None:
    """Write the embeddings of images to an .npz file."""
    from dist_reid.commands.embed import run_embed
    from dist_reid.commands.ranks import run_command

    run_command(run_embed, (model, images, out), settings or [], ranks, ray)


@app.command()
def search(
    model: Model,
    gallery: Annotated[Path, Option(metavar="PATH", help="Images, or an .npz from `embed`.")],
    query: Annotated[Path, Option(metavar="PATH", help="One image, or a folder of them.")],
    settings: Settings = None,
    top: Annotated[int, Option(min=1, metavar="K", help="Matches for each query.")] = 10,
    as_json: Json = False,
    html: Annotated[Path | None, Option(metavar="FILE", help="A page of the matches.")] = None,
) -> None:
    """Find each query's nearest images in a gallery."""
    with _quick_imports():
        from dist_reid.commands.search import run_search

    run_search(model, gallery, query, settings or [], top=top, as_json=as_json, html=html)


@app.command()
def cluster(
    model: Model,
    images: Images,
    out: Out,
    settings: Settings = None,
    ranks: Ranks = None,
    ray: Ray = None,
) -> None:
    """Group images by identity, as training does, into a CSV file."""
    from dist_reid.commands.cluster import run_cluster
    from dist_reid.commands.ranks import run_command

    run_command(run_cluster, (model, images, out), settings or [], ranks, ray)


@app.command()
def review(
    model: Model,
    images: Images,
    out: Annotated[Path, Option(metavar="FILE", help="A page (.html) or a table (.csv).")],
    settings: Settings = None,
    count: Annotated[int, Option(min=1, metavar="N", help="How many questions.")] = 200,
) -> None:
    """Ask the questions whose answers would improve the model most."""
    with _quick_imports():
        from dist_reid.commands.review import run_review

    run_review(model, images, out, settings or [], count=count)


@app.command()
def identify(
    model: Model,
    gallery: Annotated[
        list[Path], Option(metavar="PATH", help="Named images, or an earlier table. Repeatable.")
    ],
    query: Annotated[Path, Option(metavar="PATH", help="The images to name.")],
    out: Out,
    settings: Settings = None,
) -> None:
    """Name each image as a known identity or a new one, with a probability."""
    with _quick_imports():
        from dist_reid.commands.identify import run_identify

    run_identify(model, gallery, query, out, settings or [])


@app.command()
def export(
    model: Model,
    out: Out,
    settings: Settings = None,
    tracker: Annotated[
        str | None, Option("--for", metavar="TRACKER", help="boxmot, ultralytics or deepstream.")
    ] = None,
    single_pass: Annotated[
        bool, Option("--single-pass", help="Skip the mirror image: half the work.")
    ] = False,
) -> None:
    """Write a model as ONNX, with its normalisation inside."""
    with _quick_imports():
        from dist_reid.commands.export import run_export

    run_export(model, out, settings or [], tracker=tracker, single_pass=single_pass)


@app.command()
def report(
    runs: Annotated[list[Path], Argument(metavar="RUN...", help="One run folder, or several.")],
    out: Annotated[
        Path, Option(metavar="FILE", help="The page that compares several runs.")
    ] = Path("comparison.html"),
) -> None:
    """Write a run's report.html, or compare several runs."""
    from dist_reid.commands.report import run_report

    run_report(runs, out)


@app.command()
def xqda(
    data: Data,
    settings: Settings = None,
    method: Annotated[
        list[str] | None,
        Option(
            metavar="NAME",
            help="xqda, reference-set, reference-set-shared, reference-norm, csls, sinkhorn or "
            "euclidean. Repeat it to compare.",
        ),
    ] = None,
    model: Annotated[Path | None, Option(help="Use its embeddings in place of LOMO.")] = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="For scores and curves.")] = None,
    as_json: Json = False,
) -> None:
    """Learn and score an XQDA metric, on one machine with no GPU."""
    from dist_reid.commands.xqda import run_xqda

    for_model = [setting for setting in settings or [] if not setting.startswith("data.")]
    chosen = _config_for(data, settings).data
    run_xqda(chosen, method or [], model=model, settings=for_model, out=out, as_json=as_json)


@app.command()
def config(
    recipe: Annotated[str | None, Argument(metavar="[RECIPE]")] = None, settings: Settings = None
) -> None:
    """Print a recipe with every setting, or list the recipes."""
    from dist_reid.recipes import describe_recipes, load_config, to_yaml

    print(to_yaml(load_config(recipe, settings or [])) if recipe else describe_recipes(), end="")


@app.command()
def doctor(ranks: Ranks = None) -> None:
    """Check this machine: versions, devices, kernels, collectives and disk space."""
    from dist_reid.commands.doctor import run_doctor

    run_doctor(ranks)


def main(arguments: list[str] | None = None) -> None:
    try:
        app(arguments, prog_name="dist-reid")
    except (UserError, Interrupted) as error:
        stopped = isinstance(error, Interrupted)
        if str(error):  # it is empty on the ranks that leave the telling to another
            console.quiet = False
            say(str(error) if stopped else f"error: {error}", "yellow" if stopped else "red")
        sys.exit(EXIT_RESUMABLE if stopped else 1)


def run_program(arguments: list[str] | None = None) -> None:
    """`main` as a whole process. After `_quick_imports`, it ends without taking its modules apart.

    That would take a tenth of the command, and Triton would report what is frozen as leaks.
    """
    status, frozen = 1, gc.get_freeze_count()

    @atexit.register  # first, and so it runs after the others
    def leave() -> None:
        if gc.get_freeze_count() > frozen:
            with suppress(BrokenPipeError):  # A reader such as `head` has had enough.
                sys.stdout.flush()
            os._exit(status)

    try:
        main(arguments)
    except SystemExit as end:
        status = int(end.code or 0)
        raise


def _config_for(path: str, settings: list[str] | None) -> "Config":
    from dist_reid.recipes import load_config

    return load_config("default", [f"data.path={path}", *(settings or [])])


@contextmanager
def _quick_imports() -> Iterator[None]:
    """Keep the garbage collector off the many objects that torch and timm make, for good.

    Its passes over them, during the imports and at exit, would take a third of a short command.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()

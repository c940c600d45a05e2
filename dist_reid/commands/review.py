"""`dist-reid review`: the pairs that a person should look at, as a page or a table."""

import os
import shlex
from pathlib import Path

import numpy as np

from dist_reid.commands.labelling_model import LabellingModel
from dist_reid.commands.outputs import check_output
from dist_reid.console import say
from dist_reid.data.tables import write_table
from dist_reid.errors import UserError
from dist_reid.evaluation.trained import read_trained
from dist_reid.inference.sources import embed_source, open_source
from dist_reid.labelling.estimates import draw_random_questions, note_questions
from dist_reid.labelling.questions import choose_questions, with_random_questions
from dist_reid.reporting.review_page import MOST_QUESTIONS, write_review_page

_MOST_RANDOM = 15  # of each of the two kinds


def run_review(path: Path, source: Path, out: Path, settings: list[str], *, count: int) -> None:
    suffix = out.suffix.lower()
    if suffix not in (".html", ".csv") and not out.is_dir():
        raise UserError(f"The output's name must end in .html or .csv, and {out} does not.")
    check_output(out, ".csv" if suffix == ".csv" else ".html", path, source, command="review")
    if suffix == ".html" and count > MOST_QUESTIONS:
        raise UserError(f"A page holds {MOST_QUESTIONS:,} questions at most. Lower --count.")
    model = LabellingModel.load(path, settings)
    images, rows = embed_source(open_source(source, model.config, model.encoder), model.encoder)
    known = model.known(images)
    # Answers about a run's own images go to its training, so they should mend its labels.
    trained = read_trained(path, model.config.data)
    as_training = trained is not None and trained.saw_most_of(images)
    found = model.label(rows, known, model.searcher, as_training=as_training)

    # The run folder notes which questions were random, for the estimates in its report.
    folder, rng = path.expanduser(), np.random.default_rng(len(known.answers))
    is_run = (folder / "config.yaml").is_file() and os.access(folder, os.W_OK)
    drawn = draw_random_questions(rows, found.labels, is_run * min(count // 15, _MOST_RANDOM), rng)
    chosen = choose_questions(rows, found, known, count)
    questions = with_random_questions(chosen, drawn, known, count)
    if not questions:
        say("There is nothing to ask: names, tracks and earlier answers settle every pair.")
        return
    if suffix == ".csv":
        pairs = ([images.paths[side[0]] for side in question] for question in questions)
        write_table(out, ["a", "b"], pairs, paths=("a", "b"))
        advice = "Add a column `same` with yes or no, and any earlier answers"
    else:
        write_review_page(out, images, questions, model.answers)
        advice = "Open it in a browser, answer, and save"
    if drawn:
        note_questions(folder, drawn, images.paths, clusters=int(found.labels.max()) + 1)
    file = shlex.quote(f"data.answers={model.config.data.answers or 'answers.csv'}")
    say(f"Wrote {len(questions):,} questions to {out}. {advice}; then train again with {file}.")

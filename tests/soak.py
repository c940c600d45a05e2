"""Kill training at random moments, and check that resuming ends on the very same model.

    python tests/soak.py --kills 100

Each attempt is a fork of this process, which has done the imports and no torch work. It announces
its phases through a pipe, so that kills can be aimed at short ones, and counted where they land.
"""

import argparse
import importlib
import json
import os
import pkgutil
import random
import shutil
import signal
import statistics
import sys
import tempfile
import time
import traceback
from collections import Counter, defaultdict
from itertools import pairwise
from pathlib import Path

from safetensors.numpy import load_file
from support.tiny import TINY

from dist_reid.api import fit
from dist_reid.recipes import load_config

EPOCHS = 4
SETTINGS = [*TINY, f"train.epochs={EPOCHS}", "evaluation.every=2", "train.optimizer=adamw"]
SETTINGS += ["train.teacher_momentum=0.5", "memory.proxy_weight=0.5"]  # More state to lose.
PHASES = {
    "caching": "dist_reid.data.store:_build",
    "starting": "dist_reid.training.trainer:Trainer.__init__",
    "embedding": "dist_reid.training.labeller:Labeller._embed",
    "clustering": "dist_reid.labelling.pipeline:assign_labels",
    "stepping": "dist_reid.training.trainer:Trainer.step",
    "saving": "dist_reid.training.checkpoints:save_checkpoint",
    "logging": "dist_reid.reporting.record:write_records",
    "finishing": "dist_reid.training.loop:_write_results",
}
BETWEEN = "between"


class Attempt:
    """One process that starts or resumes the run in `out`."""

    def __init__(self, out, minutes):
        self.log = out.with_suffix(".log")
        self.phase = BETWEEN
        reader, writer = os.pipe()
        self.process = os.fork()
        if not self.process:
            try:
                self._train(out, minutes, writer)
                os._exit(0)
            except BaseException:
                traceback.print_exc()
                os._exit(1)
        os.close(writer)
        self._news = os.fdopen(reader)

    def _train(self, out, minutes, pipe):
        log = os.open(self.log, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        os.dup2(log, 1)
        os.dup2(log, 2)
        for phase, target in PHASES.items():
            announce(phase, target, pipe)
        fit(load_config("demo", [*SETTINGS, f"train.checkpoint_minutes={minutes}"]), out)

    def phases(self):
        """Each phase and its starting time, as the process reaches it."""
        for line in self._news:
            self.phase, started = line.split()
            yield self.phase, float(started)

    def kill_in(self, aim, visit, delay):
        """The phase that the kill hit, or None if the run finished first."""
        for phase, started in self.phases():
            visit -= phase == aim
            if not visit:
                time.sleep(max(started + delay - time.monotonic(), 0))
                os.kill(self.process, signal.SIGKILL)
                break
        return self.phase if self.wait() else None

    def wait(self):
        """Whether the process was killed."""
        with self._news:
            list(self.phases())
        status = os.waitstatus_to_exitcode(os.waitpid(self.process, 0)[1])
        assert status in (0, -signal.SIGKILL), f"status {status}\n{self.log.read_text()}"
        return status != 0


def announce(phase, target, pipe):
    module, _, path = target.partition(":")
    owner, _, name = path.rpartition(".")
    function = pkgutil.resolve_name(target)

    def announced(*arguments, **options):
        os.write(pipe, f"{phase} {time.monotonic()}\n".encode())
        result = function(*arguments, **options)
        os.write(pipe, f"{BETWEEN} {time.monotonic()}\n".encode())
        return result

    importers = [loaded for key, loaded in sys.modules.items() if key.startswith("dist_reid.")]
    for holder in pkgutil.resolve_name(f"{module}:{owner}"), *importers:
        if vars(holder).get(name) is function:
            setattr(holder, name, announced)


def undisturbed(out):
    """Run to the end, and return how long each visit to each phase took."""
    attempt, seconds = Attempt(out, minutes=0), defaultdict(list)
    for (phase, started), (_, ended) in pairwise(attempt.phases()):
        seconds[phase].append(ended - started)
    assert not attempt.wait()
    return seconds


def check(out, reference):
    def weights(run):
        return {name: w.tobytes() for name, w in load_file(run / "model.safetensors").items()}

    def records(run):
        lines = (run / "metrics.jsonl").read_text().splitlines()
        return [json.loads(line) | {"seconds": None} for line in lines]

    def files(run):
        return {path.relative_to(run) for path in run.rglob("*") if "step-" not in path.name}

    assert weights(out) == weights(reference), "the weights differ"
    assert [record["epoch"] for record in records(out)] == list(range(1, EPOCHS + 1))
    assert records(out) == records(reference), "the metrics differ"
    assert files(out) == files(reference), f"missing or left over: {files(out) ^ files(reference)}"


def soak(folder, kills, aims, rng):
    """Counts of the phases hit, and of the runs checked. `aims` are taken in turn, shuffled."""
    reference = folder / "reference"
    seconds = undisturbed(reference)
    hits, waiting, runs = Counter(), [], 0
    while hits.total() < kills:
        runs += 1
        out = folder / f"run{runs}"
        while hits.total() < kills:
            waiting = waiting or rng.sample(aims, len(aims))
            aim = waiting[-1]
            if aim == "caching":  # As on a new node.
                shutil.rmtree(folder / "cache" / "images")
            # Early visits, so that a run takes many kills. Some attempts save at every step.
            visit = rng.randint(1, max(len(seconds[aim]) // 3, 1 + (aim == "caching")))
            delay = rng.uniform(0, statistics.median_low(seconds[aim]))
            hit = Attempt(out, minutes=rng.choice([0, 10])).kill_in(aim, visit, delay)
            if hit is None:
                break
            hits[hit] += 1
            if hit == aim:
                waiting.pop()
        else:
            assert not Attempt(out, minutes=10).wait()
        check(out, reference)
        print(f"run {runs} matches, after {hits.total()} kills in all", file=sys.stderr)
    return {"runs": runs, "kills": dict(hits)}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--aim", nargs="+", choices=PHASES, default=list(PHASES))
    options = parser.parse_args()
    folder = Path(tempfile.mkdtemp(prefix="soak-"))
    print(f"Working in {folder}, which stays if a check fails.", file=sys.stderr)
    tempfile.tempdir = str(folder)  # A killed attempt leaves its temporary files.
    os.environ.update(DIST_REID_CACHE=str(folder / "cache"), DS_ACCELERATOR="cpu")
    for module in ("deepspeed", "sklearn.manifold", *(t.split(":")[0] for t in PHASES.values())):
        importlib.import_module(module)
    print(json.dumps(soak(folder, options.kills, options.aim, random.Random(options.seed))))
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()

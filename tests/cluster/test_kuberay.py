import shlex
from pathlib import Path

import typer
import yaml

from dist_reid.cli import app

ROOT = Path(__file__).parents[2]


def test_the_kuberay_job_asks_for_a_rank_on_each_of_its_gpus():
    job = yaml.safe_load((ROOT / "cluster" / "rayjob.yaml").read_text())["spec"]
    (workers,) = job["rayClusterSpec"]["workerGroupSpecs"]
    (container,) = workers["template"]["spec"]["containers"]
    gpus = workers["replicas"] * int(container["resources"]["limits"]["nvidia.com/gpu"])
    train = typer.main.get_command(app).commands["train"]
    options = train.make_context("train", shlex.split(job["entrypoint"])[3:]).params
    assert options["ranks"] == gpus
    assert Path(options["out"]).is_relative_to(container["volumeMounts"][0]["mountPath"])

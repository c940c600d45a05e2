import subprocess
import sys

import pytest
import torch
import yaml
from support.namespace import loopback_namespace
from support.processes import start
from support.tiny import TINY
from support.tiny_models import tiny_network

from dist_reid.cli import main
from dist_reid.models.storage import save_model
from dist_reid.recipes import recipe_names

DEMO = ["-c", "demo", *TINY]


@pytest.fixture(autouse=True)
def in_a_fresh_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def status_of(*arguments):
    with pytest.raises(SystemExit) as exit:
        main(list(arguments))
    return exit.value.code


@pytest.mark.parametrize("arguments", ["--help", "train --help", "config demo", "train seed=-1"])
def test_help_recipes_and_their_mistakes_need_no_heavy_library(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "dist_reid", *arguments.split()]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == ("-1" in arguments)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported and not imported & {"torch", "numba", "ray", "deepspeed", "numpy"}


def test_config_lists_and_prints_recipes(capsys):
    assert status_of("config") == 0
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()] == recipe_names()
    assert status_of("config", "msmt17", "seed=5") == 0
    printed = yaml.safe_load(capsys.readouterr().out)
    assert (printed["seed"], printed["clustering"]["eps"]) == (5, 0.7)


def test_without_recipe_or_data_it_runs_the_demo_and_says_so(tmp_path, capsys):
    assert status_of("train", "--local_rank=0", *TINY, "train.epochs=0") == 0
    assert "DEMO" in capsys.readouterr().err
    assert (tmp_path / "runs/demo/model.safetensors").is_file()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--data", "absent"], ["absent does not exist", "Check the path"]),
        (["--data", "empty"], ["empty", "no images"]),
        (["-c", "default"], ["No data", "--data"]),
        (["-c", "markt1501"], ["Did you mean market1501?"]),
        (["-c", "market1501", "--data", "builtin:demo", "device=cpu"], ["model.weights=FILE"]),
        ([*DEMO, "model.weights=absent.pth"], ["no model at", "absent.pth"]),
        ([*DEMO, "train.epoch=3"], ["Did you mean train.epochs?"]),
        ([*DEMO, "clustering.eps=1.5"], ["clustering.eps", "less than 1"]),
        ([*DEMO, "train.batch_size=18"], ["train.batch_size", "train.images_per_cluster"]),
        ([*DEMO, "model.weights=broken.safetensors"], ["non-finite", "weights"]),
        ([*DEMO, "clustering.eps=0.99"], ["two clusters", "found 1", "Lower clustering.eps"]),
        ([*DEMO, "clustering.min_samples=99"], ["two clusters", "found 0", "Raise clustering.eps"]),
        ([*DEMO, "--out", "broken.safetensors"], ["Cannot write", "--out"]),
    ],
    ids=lambda value: value[-1],
)
def test_a_mistake_ends_in_a_line_or_two(tmp_path, capsys, arguments, words):
    (tmp_path / "empty").mkdir()
    broken = tiny_network()
    broken.neck.running_var[0] = torch.nan
    save_model(broken, tmp_path / "broken.safetensors")
    assert status_of("train", *arguments) == 1
    out, err = capsys.readouterr()
    message = err[err.index("error: ") :]
    assert not out and len(message.splitlines()) <= 2
    assert all(word in message for word in words), message


def test_a_bad_setting_under_a_launcher_is_told_once():
    place = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "29500"}
    place |= {"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""}
    with loopback_namespace() as inside:
        command = (*inside, sys.executable, "-m", "dist_reid.train", "train.epoch=3")
        with (
            start(*command, variables=place | {"RANK": "0"}) as first,
            start(*command, variables=place | {"RANK": "1"}) as second,
        ):
            assert (first.finish(), second.finish()) == (1, 1)
            output = first.output + second.output
    assert output.count("Did you mean train.epochs?") == 1 and "Traceback" not in output

import random
import re

import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from support.runs import (
    RESNET,
    STATEFUL,
    assert_same,
    demo_rows,
    metrics,
    run,
    saved,
    write_set,
)
from support.tiny import TINY

from dist_reid import fit, load_config
from dist_reid.labelling import neighborhood
from dist_reid.launch.news import each_epoch_once
from dist_reid.launch.start import run_on_ranks
from dist_reid.models.storage import load_model
from dist_reid.training.loop import train

ONE_EPOCH = "train.epochs=1"


def test_the_demo_gains_thirty_points(tmp_path):
    (untrained,) = fit(
        load_config("demo", ["train.epochs=0", "device=cpu"]), tmp_path / "0"
    ).metrics
    trained = fit(load_config("demo", ["device=cpu"]), tmp_path / "demo").metrics[-1]
    assert trained["mean_ap"] - untrained["mean_ap"] >= 0.3


def test_the_run_folder(plain_run):
    names = {"config.yaml", "metrics.jsonl", "model.safetensors", "report.html"}
    assert names | {"checkpoints", "tensorboard"} <= {path.name for path in plain_run.iterdir()}
    resolved = ["model.mean=0.5,0.5,0.5", "model.std=0.5,0.5,0.5"]
    assert load_config(plain_run / "config.yaml") == load_config("demo", [*TINY, *resolved])
    first, last = metrics(plain_run)
    assert (first["epoch"], last["epoch"]) == (1, 2)
    assert first["clusters"] >= 2 and 0 <= first["outliers"] < 180 and first["loss"] > 0
    assert {"embed", "calibrate", "cluster", "train"} <= first["seconds"].keys()
    assert "mean_ap" not in first and 0 < last["mean_ap"] <= 1 and 0 <= last["rank1"] <= 1
    neck = load_model(plain_run).neck
    assert not neck.bias.any() and neck.running_mean.any() and (neck.weight != 1).any()


def test_no_epochs_saves_and_scores_the_start_and_can_be_extended(tmp_path, plain_run):
    run(tmp_path, "train.epochs=0")
    (record,) = metrics(tmp_path)
    assert record["epoch"] == 0 and 0 < record["mean_ap"] < 1
    assert not load_model(tmp_path).neck.running_mean.any()
    run(tmp_path)
    assert [record["epoch"] for record in metrics(tmp_path)] == [0, 1, 2]
    assert_same(tmp_path, plain_run)


def test_a_warm_start_begins_at_that_model(tmp_path, plain_run):
    (record,) = run(tmp_path, f"model.weights={plain_run}", "train.epochs=0")
    assert record["mean_ap"] == metrics(plain_run)[-1]["mean_ap"]


def test_the_seed_changes_the_model_and_watching_does_not(tmp_path, plain_run, capsys):
    run(tmp_path / "watched", "evaluation.at_start=true", "evaluation.every=1")
    assert_same(tmp_path / "watched", plain_run)
    out, err = capsys.readouterr()
    assert not out and "DEMO" in err and len(re.findall(r"epoch \d/2.*mAP", err)) == 3
    run(tmp_path / "other", "seed=1")
    assert not load_model(tmp_path / "other").neck.weight.equal(load_model(plain_run).neck.weight)


def test_true_identities_cannot_influence_training(tmp_path):
    rows = demo_rows()
    training = [row for row in rows if row["split"] == "train"]
    shuffled = random.Random(0).sample([row["identity"] for row in training], len(training))
    variants = {
        "true": rows,
        "shuffled": [
            row | {"identity": name} for row, name in zip(training, shuffled, strict=True)
        ],
        "absent": [{key: row[key] for key in ("path", "camera", "split")} for row in training],
    }
    for name, listed in variants.items():
        data = write_set(tmp_path / f"{name} data", listed)
        run(tmp_path / name, *data, *STATEFUL, "clustering.camera_aware=true")
    assert_same(tmp_path / "shuffled", tmp_path / "true")
    assert_same(tmp_path / "absent", tmp_path / "true")
    true, wrong, absent = (metrics(tmp_path / name)[0].get("clustering") for name in variants)
    assert true != wrong and absent is None


def test_names_are_used_only_if_asked_and_the_unnamed_cluster_around_them(tmp_path, capsys):
    rows = demo_rows(train=48)
    for row in rows[:48:2]:
        row["identity"] = ""
    data = write_set(tmp_path / "data", rows)
    run(tmp_path / "blind", *data, ONE_EPOCH)
    assert capsys.readouterr().err.count("ignores the names of 24 images") == 1
    (record,) = run(tmp_path / "run", *data, ONE_EPOCH, "train.supervised=true")
    labels = saved(tmp_path / "run")["targets.rows"][0]
    named = labels[1::2].view(4, 6)
    assert (named == named[:, :1]).all() and len(named.unique()) == 4 and named.min() >= 0
    assert torch.isin(labels[::2], named).any() and "clustering" not in record
    assert "SUPERVISED" in capsys.readouterr().err


def test_the_frames_of_a_track_share_a_label(tmp_path):
    rows = [row | {"track": row["identity"] + row["camera"]} for row in demo_rows(train=180)]
    run(tmp_path / "run", *write_set(tmp_path / "data", rows), ONE_EPOCH, "clustering.k1=6")
    labels = saved(tmp_path / "run")["targets.rows"][0].view(60, 3)
    assert (labels == labels[:, :1]).all()


@pytest.mark.parametrize("known", [None, "names", "answers"])
def test_the_saved_model_is_the_teacher_which_averages_the_weights(
    tmp_path_factory, tmp_path, known
):
    momenta = [0, 1 / 5, 2 / 6] if known else [0, 1 / 2, 0.6]
    average, settings = None, ["train.steps_per_epoch=1", "train.teacher_momentum=0.6"]
    settings.append(f"train.supervised={known == 'names'}")
    if known == "answers":
        folder = tmp_path_factory.mktemp("answered") / "set"
        settings += write_set(folder, demo_rows())
        (folder / "answers.csv").write_text("a,b,same\n0000.jpg,0001.jpg,yes\n")
        settings.append(f"data.answers={folder / 'answers.csv'}")
    for steps, momentum in enumerate([None, *momenta]):
        run(tmp_path, *settings, f"train.epochs={steps}", "train.learning_rate=0.05")
        tensors, model = saved(tmp_path), load_file(tmp_path / "model.safetensors")
        student = {name: tensors[f"network.{name}"].float() for name in model}
        if average:
            student = {name: student[name].lerp(average[name], momentum) for name in model}
        average = student
        torch.testing.assert_close(model, average, check_dtype=False)
    assert not model["neck.weight"].equal(tensors["network.neck.weight"])


def test_the_schedule_reaches_the_optimiser(tmp_path):
    settings = ["train.steps_per_epoch=1", "train.schedule=step", "train.decay_epochs=1"]
    name, states = "network.backbone.model.cls_token", []
    for epochs in 1, 2:
        records = run(tmp_path, *settings, f"train.epochs={epochs}", "train.learning_rate=0.01")
        states.append(saved(tmp_path))
    assert [record["learning_rate"] for record in records] == pytest.approx([0.01, 0.001])
    moved = states[0][name] - states[1][name]
    torch.testing.assert_close(moved, 0.001 * states[1]["optimizer.0.0.momentum_buffer"])


@pytest.mark.parametrize("model", [[], RESNET], ids=["vit", "resnet"])
def test_activation_checkpointing_gives_the_same_result_in_less_memory(tmp_path, model):
    def kept_for_backward(folder, *settings):
        sizes = []
        hooks = (lambda tensor: sizes.append(tensor.numel()) or tensor, lambda tensor: tensor)
        with torch.autograd.graph.saved_tensors_hooks(*hooks):
            run(folder, *model, ONE_EPOCH, "train.steps_per_epoch=2", *settings)
        return sum(sizes)

    plain = kept_for_backward(tmp_path / "plain")
    assert kept_for_backward(tmp_path / "lean", "train.activation_checkpointing=true") < plain / 2
    assert_same(tmp_path / "lean", tmp_path / "plain")


def test_streamed_images_train_the_same_model(tmp_path, plain_run):
    run(tmp_path, "data.cache_gb=0")
    assert_same(tmp_path, plain_run)


def test_a_set_smaller_than_a_batch_and_its_neighbour_counts_trains(tmp_path):
    first, *_, last = demo_rows(query=0, gallery=0)
    data = write_set(tmp_path / "data", [{"path": row["path"]} for row in [first, last] * 5])
    settings = ["calibration.k=128", "calibration.temperature=0.001", "clustering.k1=5"]
    (record,) = run(tmp_path / "run", *data, *settings, ONE_EPOCH, "train.batch_size=64")
    assert record["clusters"] == 2 and "mean_ap" not in record


def test_unscorable_data_is_announced_before_training(tmp_path, capsys):
    data = write_set(tmp_path / "data", [row | {"camera": row["identity"]} for row in demo_rows()])
    (record,) = run(tmp_path / "run", *data, ONE_EPOCH)
    err = capsys.readouterr().err
    assert err.index("second camera") < err.index("epoch 1/1") and "mean_ap" not in record


@pytest.mark.parametrize("ranks", [1, 2])
def test_each_epochs_record_reaches_the_calling_process_as_it_ends(tmp_path, ranks):
    seen = []

    def on_epoch(record):
        seen.append((record, (tmp_path / "model.safetensors").exists()))

    config = load_config("demo", [*TINY, "train.steps_per_epoch=20"])
    finished = fit(config, tmp_path, ranks=ranks, on_epoch=on_epoch)
    assert [record for record, _ in seen] == finished.metrics == metrics(tmp_path)
    assert not seen[0][1]


@pytest.mark.parametrize("checkpoint_epochs", [1, 3], ids=["saved unheard", "heard unsaved"])
def test_ranks_that_restart_report_each_epoch_once(tmp_path, monkeypatch, checkpoint_epochs):
    def lost_in_epoch_two(path, records):
        if len(records) == 2:
            raise ConnectionError

    heard = []
    listener = each_epoch_once(heard.append)
    settings = [*TINY, "train.epochs=3", f"train.checkpoint_epochs={checkpoint_epochs}"]
    with monkeypatch.context() as patch, pytest.raises(ConnectionError):
        patch.setattr("dist_reid.training.epochs.write_records", lost_in_epoch_two)
        run_on_ranks(train, (load_config("demo", settings), tmp_path), "cpu", listener=listener)
    run_on_ranks(train, (load_config("demo", settings), tmp_path), "cpu", listener=listener)
    assert [record["epoch"] for record in heard] == [1, 2, 3]


def test_a_resumed_run_reports_only_the_epochs_that_it_adds(tmp_path):
    heard = []
    run(tmp_path, ONE_EPOCH)
    fit(load_config("demo", TINY), tmp_path, on_epoch=heard.append)
    assert [record["epoch"] for record in heard] == [2]


@pytest.mark.parametrize("pretrained", [True, False])
def test_frozen_blocks_keep_their_weights_unless_those_are_random(tmp_path, pretrained):
    run(tmp_path / "start", "train.epochs=0")
    weights = tmp_path / "start" if pretrained else "random"
    run(tmp_path / "run", "train.frozen=0.5", f"model.weights={weights}")
    before, after = (load_file(tmp_path / x / "model.safetensors") for x in ("start", "run"))
    names = ["pos_embed", "blocks.0.mlp.fc1.weight", "blocks.1.mlp.fc1.weight", "norm.weight"]
    kept = [torch.equal(*(x[f"backbone.model.{name}"] for x in (before, after))) for name in names]
    assert kept == [pretrained, pretrained, False, False]


def test_day_and_night_count_as_cameras_even_where_clusters_look_better_without(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(neighborhood, "_LEAST_MERIT_WITH_CAMERAS", 1e9)
    rows = demo_rows(query=0, gallery=0)
    settings = write_set(tmp_path / "set", [{"path": row["path"]} for row in rows])
    for file in sorted((tmp_path / "set").glob("*.jpg"))[: len(rows) // 2]:
        Image.open(file).convert("L").point(lambda value: value // 4).save(file)
    automatic = ["augmentation.light=auto", "clustering.use_cameras=auto", ONE_EPOCH]
    (record,) = run(tmp_path / "run", *settings, *automatic)
    assert record["neighborhood"]["cameras"]

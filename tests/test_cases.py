"""Inputs that invite a flattering score or a loss of data, each with its right result."""

import json
import re
import shutil
import stat
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support.cases import Photographer, write_cases
from support.runs import checkpoints, metrics
from support.tiny_models import tiny_model_file

from dist_reid import Encoder, UserError, cli, fit, load_config, rank_metrics
from dist_reid.config import DataConfig
from dist_reid.data.layouts import list_images, load_dataset
from dist_reid.data.layouts.first_release import load_as_first_release
from dist_reid.data.store import open_store
from dist_reid.models.storage import load_model

IDENTITIES = "data.folders=identity"
CAMERAS = r"data.pattern=c(?P<camera>\d)_"
RELEASE = Path(__file__).parent / "released" / "0.1.0"
# A tiny network and one short epoch.
SMALL = [
    *(line for line in (RELEASE / "settings.txt").read_text().split() if "data." not in line),
    "train.epochs=1",
    "train.steps_per_epoch=1",
]


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    return write_cases(tmp_path_factory.mktemp("cases"))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tiny_model_file(tmp_path_factory.mktemp("model") / "tiny.safetensors")


@pytest.fixture
def crops(cases, tmp_path):
    return shutil.copytree(cases / "crops", tmp_path / "crops")


@pytest.fixture
def command(capsys):
    def command(*words):
        capsys.readouterr()
        cli.app([*map(str, words)], standalone_mode=False)
        return capsys.readouterr()

    return command


@pytest.fixture
def evaluate(command):
    def evaluate(model, data, *settings):
        return json.loads(command("evaluate", model, "--data", data, *settings, "--json").out)

    return evaluate


@pytest.fixture
def inspect(command):
    return lambda *words: json.loads(command("inspect", *words, "--json").out)


def train(data, out, *settings):
    fit(load_config("default", [f"data.path={data}", *SMALL, *settings]), out)
    return out


@pytest.fixture(scope="module")
def labelled_run(cases, tmp_path_factory):
    return train(cases / "crops", tmp_path_factory.mktemp("run"), IDENTITIES, CAMERAS)


def scores_of(model, queries, gallery, identity, group):
    """mAP, where a match may not be in the query's own group."""
    encoder, sides = Encoder.load(model, device="cpu"), (sorted(queries), sorted(gallery))
    labels = ([label(file) for file in side] for label in (identity, group) for side in sides)
    return pytest.approx(rank_metrics(*map(encoder, sides), *labels).mean_ap)


def test_prepared_trains_on_the_training_people_alone(cases, inspect):
    splits = inspect(cases / "prepared", IDENTITIES)["splits"]
    assert splits["train"] == {"images": 32, "identities": 4, "cameras": 3}


@pytest.mark.parametrize("settings", [[IDENTITIES], []])
def test_prepared_scores_as_the_published_layout(cases, model, evaluate, settings):
    flat, prepared = evaluate(model, cases / "flat"), evaluate(model, cases / "prepared", *settings)
    assert prepared == flat
    assert (flat["protocol"]["gallery"], flat["protocol"]["set"]) == (48, "open")
    assert "camera" in flat["protocol"]["never_matches_own"]


def test_renamed_files_in_test_folders_are_not_trained_on(cases, inspect):
    report = inspect(cases / "renamed")
    assert (report["splits"]["train"]["images"], len(report["skipped"])) == (36, 72)


def test_one_camera_is_scored_without_the_camera_rule(cases, model, command):
    out = command("evaluate", model, "--data", cases / "one-camera").out
    assert "Rank-1 100.0%" in out and "one camera, so no camera rule" in out


def test_queries_of_strangers_are_named_as_the_cause(cases, model, command, evaluate):
    cause = "No query's identity is in the gallery"
    with pytest.raises(UserError, match=cause):
        evaluate(model, cases / "no-matches")
    assert cause in command("inspect", cases / "no-matches").err


def test_a_closed_set_ranks_test_against_train(cases, model, evaluate):
    result = evaluate(model, cases / "closed-set/list.csv")
    assert result["protocol"]["set"] == "closed"
    assert "12 queries against 36 training images" in result["protocol"]["description"]
    sides = cases.glob("closed-set/*_0.jpg"), cases.glob("closed-set/*_[123].jpg")
    assert result["mean_ap"] == scores_of(model, *sides, lambda file: file.stem[:-2], str)


def test_a_copy_is_no_match(cases, model, evaluate):
    result = evaluate(model, cases / "copied", IDENTITIES)
    sides = cases.glob("copied/gallery/*/0.jpg"), cases.glob("copied/gallery/*/*")
    assert result["mean_ap"] == scores_of(model, *sides, lambda file: file.parent.name, str)
    assert result["rank1"] < 0.9


def test_a_copy_of_the_training_split_is_not_scored(cases, tmp_path, capsys):
    (record,) = metrics(train(cases / "twice", tmp_path, IDENTITIES))
    assert "mean_ap" not in record
    assert "48 test images that are also training images" in capsys.readouterr().err


def test_a_querys_own_track_is_no_match(cases, model, evaluate):
    data, tracks = cases / "tracks", r"data.pattern=track(?P<track>\d+)"
    result = evaluate(model, data, IDENTITIES, tracks)
    files = load_dataset(DataConfig(path=str(data), folders="identity")).gallery.files()
    labels = (lambda file: file.parent.name), (lambda file: file.stem[:-2])
    assert result["mean_ap"] == scores_of(model, files, files, *labels)
    assert result["rank1"] < 0.9 < evaluate(model, data, IDENTITIES)["rank1"]


def test_track_numbers_start_again_each_day(cases, command):
    pattern = r"data.pattern=cam(?P<camera>\d+)_track(?P<track>\d+)"
    assert "Training tracks: 12" in command("inspect", cases / "days", pattern).out


def test_avif_is_read(cases, model, command, tmp_path):
    command("embed", model, cases / "formats", "--out", tmp_path / "f.npz")
    assert len(np.load(tmp_path / "f.npz")["embeddings"]) == 48


@pytest.mark.parametrize(
    "words",
    [
        "inspect {data}",
        "evaluate {model} --data {data} data.folders=identity",
        "embed {model} {data} --out {out}.npz",
        "cluster {model} {data} --out {out}.csv",
        "search {model} --gallery {data} --query {data}/1/c1_0.png",
        "review {model} {data} --out {out}.csv",
        "identify {model} --gallery {data} --query {data}/2 --out {out}.csv data.folders=identity",
        "xqda --data {data} --model {model} --out {out} data.folders=identity",
        "train --data {data} --out {out} " + " ".join([*SMALL, "train.epochs=0"]),
    ],
    ids=lambda words: words.split()[0],
)
def test_every_command_names_what_it_cannot_read(crops, model, command, tmp_path, words):
    (crops / "1/phone.HEIC").write_bytes(b"\0\0\0\x18ftypheic")
    said = "".join(command(*words.format(data=crops, model=model, out=tmp_path / "o").split()))
    assert "1/phone.HEIC" in said and "in a format that cannot be read" in said


def test_deep_images_are_the_same_picture(cases, model, command):
    depths = cases / "depths"
    out = command("search", model, "--gallery", depths, "--query", depths / "plain.png", "--json")
    cosines = [match["cosine"] for match in json.loads(out.out)[0]["matches"]]
    assert cosines == pytest.approx([1] * 4, abs=1e-4)


def test_every_command_sees_deep_images_as_their_plain_twins(crops, model, command, tmp_path):
    def results(name, formats):
        data, out = tmp_path / name, tmp_path / f"{name}-out"
        for number, file in enumerate(sorted(crops.glob("[1-4]/*"))):
            suffix, deepen = formats[number % len(formats)]
            (folder := data / file.parent.name).mkdir(parents=True, exist_ok=True)
            grey = np.asarray(Image.open(file).convert("L")) | 1
            grey[0] = 255  # Without a bright sample, the sensor's depth is unknown.
            Image.fromarray(deepen(grey)).save(folder / f"{file.stem}.{suffix}")
        command("embed", model, data, "--out", out / "e.npz")
        command("cluster", model, data, "--out", out / "c.csv")
        xqda = command("xqda", "--data", data, "--out", out, IDENTITIES, "--json").out
        score = command("evaluate", model, "--data", data, IDENTITIES, "--json").out
        (record,) = metrics(train(data, out / "run", IDENTITIES))
        return (
            np.load(out / "e.npz")["embeddings"].tolist(),
            [line.split(",")[1] for line in (out / "c.csv").read_text().splitlines()],
            [json.loads(text)["mean_ap"] for text in (xqda, score)],
            (record["loss"], record["mean_ap"]),
        )

    deep = [
        ("png", lambda grey: np.uint16(grey) << 2),
        ("pgm", lambda grey: np.uint16(grey) << 4),
        ("jp2", lambda grey: np.uint16(grey) << 6),
        ("tif", lambda grey: np.float32(grey / 255)),
    ]
    assert results("deep", deep) == results("plain", [("png", np.uint8)])


def test_what_a_run_trained_on_is_scored_only_on_request(crops, tmp_path, evaluate):
    run = train(crops, tmp_path / "run")
    with pytest.raises(UserError, match=IDENTITIES):
        evaluate(run, crops)
    with pytest.raises(UserError, match="96 test images that are also training") as refusal:
        evaluate(run, crops, IDENTITIES)
    (advice,) = re.findall(r"evaluation\.\w+=true", str(refusal.value))
    protocol = evaluate(run, crops, IDENTITIES, advice)["protocol"]
    assert protocol["set"] == "closed" and "FLATTERING" in protocol["description"]

    # New pictures of someone who was trained on are no open set either.
    for who, shot in np.ndindex(3, 2):
        Photographer(crops).take(f"{12 + who}/new{shot}.png", 12 + who, shot)
    protocol = evaluate(run / "model.safetensors", crops, IDENTITIES)["protocol"]
    assert (protocol["set"], protocol["queries"]) == ("open", 4)
    assert protocol["left_out"] == {"trained_images": 96, "trained_identities": 2}


def test_one_more_identity_brings_no_trained_one_into_the_test(labelled_run, crops, evaluate):
    for camera in 1, 2:
        Photographer(crops).take(f"0/c{camera}_0.png", 0, camera)
    protocol = evaluate(labelled_run, crops, IDENTITIES, CAMERAS)["protocol"]
    assert (protocol["set"], protocol["gallery"]) == ("open", 6 * 8 + 2)


def test_a_runs_data_is_read_as_the_run_read_it(labelled_run, cases, crops, evaluate):
    (record,) = metrics(labelled_run)
    for data in cases / "crops", crops:
        result = evaluate(labelled_run, data, IDENTITIES)
        assert result["mean_ap"] == pytest.approx(record["mean_ap"])
        assert result["protocol"]["fingerprint"] == record["protocol"]["fingerprint"]
    assert evaluate(labelled_run, crops, "data.pattern=")["rank1"] > record["rank1"]
    assert "Open set: 12 queries against 48" in (labelled_run / "report.html").read_text()


def test_xqda_too_reads_a_runs_data_as_the_run_did(labelled_run, crops, command, tmp_path):
    out = command("xqda", "--data", crops, "--model", labelled_run, "--out", tmp_path, "--json").out
    protocol = json.loads(out)["protocol"]
    assert (protocol["set"], protocol["never_matches_own"]) == ("open", ["copy", "camera"])


def test_a_warm_start_remembers_the_earlier_run(labelled_run, crops, tmp_path):
    settings = IDENTITIES, CAMERAS, "data.split_seed=1", f"model.weights={labelled_run}"
    (record,) = metrics(train(crops, tmp_path / "second", *settings))
    assert (
        0 < record["protocol"]["gallery"] == 48 - record["protocol"]["left_out"]["trained_images"]
    )


def test_other_test_identities_are_scored_again(labelled_run, crops, tmp_path):
    run = shutil.copytree(labelled_run, tmp_path / "run")
    (record,) = metrics(train(crops, run, IDENTITIES, CAMERAS, "data.test_identities=0:2"))
    assert record["protocol"]["queries"] == 4
    assert record["mean_ap"] != metrics(labelled_run)[0]["mean_ap"]


def test_a_placeholder_is_no_track(tmp_path):
    (tmp_path / "m.csv").write_text("path,track\n1.jpg,n/a\n2.jpg,n/a\n3.jpg,4\n")
    assert list_images(DataConfig(path=str(tmp_path / "m.csv"))).tracks.tolist() == [-1, -1, 0]


def test_a_name_in_two_unicode_forms_is_one_identity(tmp_path, inspect):
    for who, name in enumerate(["Zo\u00eb", "Zoe\u0308", "Al"]):
        Photographer(tmp_path).take(f"{name}/{who}.png", who)
    splits = inspect(tmp_path, IDENTITIES, "data.held_out=0")["splits"]
    assert splits["train"] == {"images": 3, "identities": 2, "cameras": 0}


def test_numbers_sort_as_numbers_but_a_stored_run_keeps_its_split(crops):
    settings = DataConfig(path=str(crops), folders="identity", held_out=0, train_identities="0:3")
    assert set(load_dataset(settings).train.text("identity")) == {"1", "2", "3"}
    assert set(load_as_first_release(settings).train.text("identity")) == {"1", "10", "11"}


def test_a_run_of_the_first_release_knows_what_it_trained_on(evaluate):
    result = evaluate(RELEASE / "finished", RELEASE / "images")
    assert result["mean_ap"] == pytest.approx(
        metrics(RELEASE / "finished")[-1]["mean_ap"], abs=1e-3
    )
    redrawn = evaluate(RELEASE / "finished", RELEASE / "images", "data.split_seed=1")
    assert redrawn["protocol"]["fingerprint"] == result["protocol"]["fingerprint"]


def test_a_given_mean_is_applied_to_a_weights_file(crops, model, tmp_path):
    settings = f"model.weights={model}", "model.mean=0.1,0.2,0.3", "model.input_size=64x32"
    assert load_model(train(crops, tmp_path / "run", *settings)).spec.mean == (0.1, 0.2, 0.3)


def test_the_users_own_manifest_is_no_output(crops, model, command):
    (labels := crops / "labels.csv").write_text("path,identity\n1/c1_0.png,Ann\n")
    with pytest.raises(UserError, match="kept"):
        command("cluster", model, crops, "--out", labels)
    assert labels.read_text().endswith("Ann\n")
    for _ in range(2):
        command("cluster", model, crops, "--out", crops / "clusters.csv")


def test_a_run_keeps_other_files_in_its_folder(crops, tmp_path):
    (out := tmp_path / "out").mkdir()
    for name in "snapshot.json", ".partial-x":
        (out / name).write_text("mine")
    with pytest.raises(UserError, match=r"holds snapshot\.json"):
        train(crops, out)
    assert [(out / name).read_text() for name in ("snapshot.json", ".partial-x")] == ["mine"] * 2


def test_pictures_are_no_more_open_than_checkpoints(labelled_run):
    def others_may(path):
        return stat.S_IMODE(path.stat().st_mode) & 0o077

    for name in "snapshot.json", "report.html":
        assert others_may(labelled_run / name) & ~others_may(checkpoints(labelled_run)[-1]) == 0


def test_the_cache_is_private_and_drops_deleted_pictures(crops, tmp_path, monkeypatch, inspect):
    monkeypatch.setenv("DIST_REID_CACHE", str(tmp_path / "cache"))
    (entries := tmp_path / "cache/images").mkdir(0o755, parents=True)
    train(crops, tmp_path / "first", "train.epochs=0")
    assert stat.S_IMODE(entries.stat().st_mode) == 0o700
    shutil.rmtree(crops / "3")
    train(crops, tmp_path / "second", "train.epochs=0")
    assert [file.stat().st_size for file in entries.glob("*/pixels.u8")] == [88 * 16 * 8 * 3]
    (crops / "4/c1_0.png").unlink()
    inspect(crops / "4")
    assert not [*entries.glob("*/pixels.u8")]


def test_the_cache_drops_pictures_that_a_manifest_listed_elsewhere(crops, tmp_path, monkeypatch):
    monkeypatch.setenv("DIST_REID_CACHE", str(tmp_path / "cache"))
    (tmp_path / "lists").mkdir()
    (file := tmp_path / "lists/a.csv").write_text("path\n../crops/1/c1_0.png\n../crops/2/c1_0.png")
    open_store(list_images(DataConfig(path=str(file))), (8, 8), cache_gb=1, skip_unreadable=False)
    for remaining in 1, 0:
        list_images(DataConfig(path=str(crops)))
        assert len([*tmp_path.glob("cache/images/*/pixels.u8")]) == remaining
        (crops / "1/c1_0.png").unlink(missing_ok=True)

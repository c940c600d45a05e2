import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support.dense_xqda import people
from support.image_trees import real_set

from dist_reid import XQDA, UserError
from dist_reid.commands import xqda as job
from dist_reid.config import DataConfig
from dist_reid.data.sets import Dataset, ImageSet
from dist_reid.xqda.methods import METHODS
from dist_reid.xqda.splits import choose_splits

SINGLE_QUERY = [method for method, needs in METHODS.items() if not needs]


def generated_split(width=80):
    """Twelve people to train on and twelve to test; camera 0 holds the queries."""
    features, who, where = people(0, 24, width, noise=1.5)
    images = ImageSet(Path(), tuple(map(str, range(48))), who, where)
    masks = who < 12, (who >= 12) & (where == 0), (who >= 12) & (where == 1)
    return Dataset("generated", *map(images.subset, masks)), images, features


def distances(split, images, features, method):
    rows = {path: row for row, path in enumerate(images.paths)}
    return job.pose_problem(split, features, rows).distances(method)


def manifest(folder, rows, flat=()):
    """Rows of (identity, camera, split). Each identity has its own stripes, or is flat grey."""
    lines = ["path,identity,camera,split"]
    for number, (identity, camera, split) in enumerate(rows):
        stripes = np.random.default_rng(identity or 0).integers(0, 256, (6, 1, 3), dtype=np.uint8)
        stripes = np.full_like(stripes, 128) if identity in flat else stripes
        # Equal pixels, but no copy of another file.
        Image.fromarray(stripes).resize((20, 50)).save(
            folder / f"{number}.png", dpi=(number + 1, 1)
        )
        lines.append(f"{number}.png,{'' if identity is None else identity},{camera},{split}")
    (folder / "people.csv").write_text("\n".join(lines))
    return DataConfig(path=str(folder / "people.csv"))


def pairs(identities, split="", cameras="ab"):
    return [(identity, camera, split) for identity in identities for camera in cameras]


@pytest.fixture
def run(tmp_path, capsys):
    def run(data, methods=(), *, as_json=True, model=None, settings=()):
        out = tmp_path / "out"
        job.run_xqda(data, [*methods], model=model, settings=[*settings], out=out, as_json=as_json)
        printed = capsys.readouterr().out
        return json.loads(printed) if as_json else printed

    return run


@pytest.mark.parametrize("method", METHODS)
def test_test_identities_cannot_reach_the_metric(method):
    split, images, features = generated_split()
    rng = np.random.default_rng(0)
    expected = distances(split, images, features, method)

    def relabelled(name):
        part = getattr(split, name)
        return replace(part, identities=rng.permutation(part.identities))

    shuffled = replace(split, query=relabelled("query"), gallery=relabelled("gallery"))
    np.testing.assert_array_equal(distances(shuffled, images, features, method), expected)
    # Query i matches gallery image i, so position must not give the answer away either.
    order = rng.permutation(12)
    moved = replace(split, gallery=split.gallery.subset(order))
    np.testing.assert_allclose(distances(moved, images, features, method), expected[:, order])
    # The same shuffle of the training identities does show.
    retrained = distances(replace(split, train=relabelled("train")), images, features, method)
    assert np.allclose(retrained, expected) == (method == "euclidean")


@pytest.mark.parametrize("method", METHODS)
def test_only_the_transductive_methods_depend_on_other_queries(method):
    split, images, features = generated_split()
    alone = distances(replace(split, query=split.query.subset([3])), images, features, method)
    together = distances(split, images, features, method)[[3]]
    assert np.allclose(alone, together) == (method in SINGLE_QUERY)


@pytest.mark.parametrize("method", METHODS)
def test_narrowing_the_features_changes_no_distance(method):
    split, images, features = generated_split()
    np.testing.assert_allclose(
        distances(split, images, job.narrowed(features), method),
        distances(split, images, features, method),
        atol=1e-8,
    )


def test_the_job_and_the_estimator_agree():
    split, images, features = generated_split()
    model = XQDA().fit(features[:24], split.train.identities, split.train.cameras)
    expected = model.distances(features[24::2], features[25::2])
    np.testing.assert_allclose(distances(split, images, features, "xqda"), expected)


def test_prints_a_table_and_draws_the_curves(run, tmp_path):
    table = run(manifest(tmp_path, pairs(range(8))), ["xqda", "sinkhorn"], as_json=False)
    assert "100.0±0.0" in table and "sinkhorn is transductive" in table
    assert Image.open(tmp_path / "out/cmc.png").format == "PNG"
    assert json.loads((tmp_path / "out/scores.json").read_text())["xqda"]["splits"] == 10


def test_duplicates_flat_images_and_unmatched_identities(run, tmp_path):
    rows = [*pairs(range(6), "train"), (6, "a", "train"), (None, "a", "train")]
    rows += pairs(range(10, 15), "query", "a") + pairs(range(10, 14), "gallery", "b")
    results = run(manifest(tmp_path, rows, flat=(0, 10)), METHODS)
    assert list(results) == list(METHODS)
    for scores in results.values():
        assert scores.pop("protocol")["set"] == "open"
        assert np.isfinite(list(scores.values())).all()
        assert (scores["skipped_queries"], scores["splits"]) == (1, 1)
    assert results["xqda"]["rank1"] == results["xqda"]["mean_ap"] == 1


def test_without_cameras_a_query_does_not_match_itself(run, tmp_path):
    rows = pairs(range(6), "train", ["", ""]) + pairs(range(6, 9), "test", ["", ""])
    for scores in run(manifest(tmp_path, [*rows, (9, "", "test")]), METHODS).values():
        assert (scores["rank1"], scores["skipped_queries"]) == (1, 1)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (pairs([1]), "fewer than two identities"),
        (pairs([None] * 3), "no identities"),
        (pairs(range(6), "train"), "no labelled test images"),
        ([(1, "a", "train"), (2, "b", "train"), *pairs([3], "test")], "No training identity"),
        ([*pairs([1, 2], "train"), (3, "a", "query"), (4, "b", "gallery")], "No query's identity"),
        (pairs(range(20, 26)), "same features"),
    ],
)
def test_refuses_data_that_cannot_be_scored(run, tmp_path, rows, message):
    with pytest.raises(UserError, match=message):
        run(manifest(tmp_path, rows, flat=range(20, 26)))


@pytest.mark.parametrize("limit", ["MAX_LOMO_IMAGES", "MAX_PAIRS", "MAX_NARROWED_IMAGES"])
def test_refuses_sets_past_a_limit_before_reading_an_image(run, tmp_path, monkeypatch, limit):
    data = manifest(tmp_path, pairs(range(6)))
    (tmp_path / "0.png").write_text("unreadable")
    monkeypatch.setattr(job, limit, 5)
    with pytest.raises(UserError, match="limited to 5"):
        run(data, ["reference-set"])


def test_refuses_unknown_methods_and_stray_settings(run):
    with pytest.raises(UserError, match="Choose from xqda"):
        run(DataConfig(), ["kissme"])
    with pytest.raises(UserError, match="Add --model"):
        run(DataConfig(), settings=["device=cpu"])


def test_few_training_identities_leave_the_test_sets_alone(tmp_path):
    data = manifest(tmp_path, pairs(range(12)))
    _, whole = choose_splits(data)
    _, few = choose_splits(data.model_copy(update={"train_identities": (0, 2)}))
    assert [len(split.train) for split in few] == [4] * 10
    assert [split.query.paths for split in few] == [split.query.paths for split in whole]
    assert len({split.query.paths for split in whole}) > 1


def test_runs_without_torch_ray_or_deepspeed(tmp_path):
    program = f"""
import sys
from dist_reid import XQDA
from dist_reid.commands.xqda import DataConfig, run_xqda
data = DataConfig(path={manifest(tmp_path, pairs(range(6))).path!r})
run_xqda(data, [], model=None, settings=[], out=None, as_json=True)
assert not {{"torch", "ray", "deepspeed"}} & set(sys.modules)
"""
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path)
    assert json.loads(printed)["rank20"] == 1
    assert (tmp_path / "runs" / f"xqda-{tmp_path.name}" / "cmc.png").is_file()


def test_viper_follows_liaos_splits(reid_data):
    _, splits = choose_splits(DataConfig(path=str(real_set(reid_data, "VIPeR"))))
    assert {608, 451, 122} <= set(splits[0].train.identities)
    for split in splits:
        assert (len(split.train), len(split.query), len(split.gallery)) == (632, 316, 316)
        assert all(path.startswith("cam_b/") for path in split.query.paths)


def test_viper_accuracy(run, reid_data):
    results = run(DataConfig(path=str(real_set(reid_data, "VIPeR"))), METHODS)
    rank1 = {method: 100 * scores["rank1"] for method, scores in results.items()}
    assert rank1["xqda"] == pytest.approx(40.0, abs=1)  # Liao's published figure
    assert rank1["reference-norm"] >= 41 and rank1["csls"] >= 44 and rank1["sinkhorn"] >= 49
    for method in ("reference-set", "reference-set-shared"):
        assert rank1[method] == pytest.approx(rank1["xqda"], abs=1)
        assert results[method]["rank5"] < results["xqda"]["rank5"]

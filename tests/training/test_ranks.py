"""Runs on several ranks. Starting ranks is slow, so each count starts once and does many runs."""

import shutil
from functools import partial

import pytest
from support.labelling import ALONE, labels_of_blobs
from support.runs import (
    RESNET,
    STATEFUL,
    TinyRun,
    assert_same,
    by_rank,
    contents,
    demo_rows,
    memory_after_each_step,
    metrics,
    on_ranks,
    run,
    saved,
    write_set,
)

from dist_reid.errors import Interrupted, UserError

THREE_STEPS = [*STATEFUL, "train.epochs=1", "train.steps_per_epoch=3"]
MODELS = {"vit": ["model.stripes=2"], "resnet": RESNET}
LABELLINGS = {
    "layers": (131, ["calibration.layers=2"]),
    "cameras": (131, ["clustering.standardize=true", "clustering.camera_aware=true"]),
    "automatic": (131, ["clustering.eps=auto"]),
    "two rows": (2, ["clustering.min_samples=1"]),
}
ADAM = ["train.optimizer=adamw", "train.zero_stage=2"]
MISTAKES = {
    "no clusters": (["clustering.eps=0.99"], "two clusters"),
    "no data": (["data.path=absent"], "does not exist"),
    "diverging": (["train.learning_rate=1e12", "train.steps_per_epoch=8"], "non-finite"),
}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("ranks")


@pytest.fixture(scope="module")
def base(root):
    """179 training images, 31 in the gallery, and too few queries for three ranks."""
    return [*write_set(root / "data", demo_rows(query=2)), *THREE_STEPS]


@pytest.fixture(scope="module")
def alone(root, base):
    for name, settings in [*MODELS.items(), ("plain", [])]:
        run(root / f"1 {name}", *base, *settings)
    with pytest.raises(Interrupted):
        run(root / "begun on 1", *base, stop_at=1)


def common_jobs(root, base, ranks):
    jobs = {name: TinyRun(root / f"{ranks} {name}", base + MODELS[name]) for name in MODELS}
    jobs |= {name: partial(labels_of_blobs, *case) for name, case in LABELLINGS.items()}
    watched = TinyRun(root / f"{ranks} watched", [*base, "memory.update=hard"])
    resumed = shutil.copytree(root / "begun on 1", root / f"ended on {ranks}")
    return jobs | {
        "memory": partial(memory_after_each_step, watched),
        "resumed": TinyRun(resumed, base),
        "zero 2": TinyRun(root / f"{ranks} zero 2", [*base, "train.zero_stage=2"]),
    }


@pytest.fixture(scope="module")
def two(root, base, alone):
    def tiny(name, *settings, stop_at=None):
        return TinyRun(root / name, [*base, *settings], stop_at)

    fewer_training = write_set(root / "fewer training", demo_rows(train=178, query=2))
    fewer_queries = write_set(root / "fewer queries", demo_rows(query=0, gallery=0))
    jobs = {
        "stop": tiny("begun on 2", stop_at=1),
        "stop on one rank": by_rank(tiny("heard"), tiny("heard", stop_at=1)),
        "stop zero 1": tiny("2 zero 1", "train.zero_stage=1", stop_at=1),
        "resume zero 1": tiny("2 zero 1", "train.zero_stage=1"),
        "adam": tiny("adam whole", *ADAM),
        "stop adam": tiny("adam parts", *ADAM, stop_at=1),
        "resume adam": tiny("adam parts", *ADAM),
        "bf16": tiny("bf16", "train.precision=bf16", "train.zero_stage=1"),
        "fp16": tiny("fp16", "train.precision=fp16", *ADAM, "train.steps_per_epoch=12"),
        "recomputed": tiny("recomputed", *RESNET, "train.activation_checkpointing=true"),
        "training images": by_rank(tiny("a"), tiny("a", *fewer_training)),
        "test images": by_rank(tiny("b"), tiny("b", *fewer_queries)),
        "missing on one": by_rank(tiny("c"), tiny("c", "data.path=absent")),
        "folders": by_rank(tiny("d"), tiny("e")),
    }
    jobs |= {name: tiny(name, *settings) for name, (settings, _) in MISTAKES.items()}
    return on_ranks(2, common_jobs(root, base, 2) | jobs)


@pytest.fixture(scope="module")
def three(root, base, alone):
    """They take 5, 5 and 6 images of a batch."""
    return on_ranks(3, common_jobs(root, base, 3))


@pytest.fixture(params=["two", "three"])
def outcomes(request):
    return request.getfixturevalue(request.param)


@pytest.mark.parametrize("model", MODELS)
def test_any_rank_count_gives_the_same_model_and_scores(root, outcomes, model):
    many, one = root / f"{len(outcomes[model])} {model}", root / f"1 {model}"
    assert_same(many, one, 1e-4)
    for key in "loss", "mean_ap", "rank1", "clusters":
        assert metrics(many)[0][key] == pytest.approx(metrics(one)[0][key], abs=1e-4)


@pytest.mark.parametrize("case", LABELLINGS)
def test_sharded_labelling_equals_one_ranks(outcomes, case):
    expected = labels_of_blobs(*LABELLINGS[case], ALONE)
    assert all(labels == expected for labels in outcomes[case])


def test_the_memory_is_identical_on_all_ranks_after_every_step(outcomes):
    first, *others = outcomes["memory"]
    assert len(set(first)) == 3 and all(other == first for other in others)


def test_a_run_resumes_on_more_ranks(root, outcomes):
    assert_same(root / f"ended on {len(outcomes['resumed'])}", root / "1 plain", 1e-4)


def test_a_run_resumes_on_fewer_ranks(root, base, two):
    assert all(isinstance(outcome, Interrupted) for outcome in two["stop"])
    run(root / "begun on 2", *base)
    assert_same(root / "begun on 2", root / "1 plain", 1e-4)


def test_a_stop_that_one_rank_hears_stops_all_at_one_step(two):
    assert all("after step 2" in str(outcome) for outcome in two["stop on one rank"])


def test_zero_2_agrees_with_zero_0(root, outcomes):
    assert_same(root / f"{len(outcomes['zero 2'])} zero 2", root / "1 plain", 1e-4, but="optimizer")


def test_zero_1_and_2_resume(root, two):
    assert all(isinstance(two[job][0], Interrupted) for job in ("stop zero 1", "stop adam"))
    assert_same(root / "2 zero 1", root / "1 plain", 1e-4, but="optimizer")
    assert_same(root / "adam parts", root / "adam whole")


@pytest.mark.parametrize("stage", [1, 2])
def test_zero_1_and_2_refuse_another_rank_count(root, base, two, stage):
    before = contents(root / f"2 zero {stage}")
    with pytest.raises(UserError, match="saved by 2 ranks"):
        run(root / f"2 zero {stage}", *base, f"train.zero_stage={stage}", "train.epochs=2")
    assert contents(root / f"2 zero {stage}") == before


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_half_precision_trains_under_zero(root, two, precision):
    tensors = saved(root / precision)
    assert all(tensor.isfinite().all() for tensor in tensors.values())
    assert (tensors["network.neck.weight"] != 1).any()


def test_recomputed_batch_norms_give_the_same_resnet(root, two):
    assert_same(root / "recomputed", root / "2 resnet")


@pytest.mark.parametrize(
    ("job", "message"),
    [
        *((name, message) for name, (_, message) in MISTAKES.items()),
        ("training images", "see different images"),
        ("test images", "see different images"),
        ("missing on one", "does not exist"),
        ("folders", "does not see rank 0's"),
    ],
)
def test_a_mistake_ends_every_rank(two, job, message):
    assert all(isinstance(error, UserError) and message in str(error) for error in two[job])

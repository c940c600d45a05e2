import shutil

import pytest
from support.runs import (
    STATEFUL,
    assert_same,
    checkpoints,
    contents,
    demo_rows,
    metrics,
    run,
    use_set,
    write_set,
)
from support.tiny_models import tiny_model_file

from dist_reid.errors import Interrupted, UserError


def timeless(folder):
    return [record | {"seconds": None} for record in metrics(folder)]


def test_stops_and_moves_change_nothing(tmp_path):
    data = write_set(tmp_path / "data 0", demo_rows())
    settings = [*STATEFUL, "train.optimizer=adamw", "train.steps_per_epoch=4"]
    run(tmp_path / "whole", *data, *settings)
    # In the first embedding, mid-epoch, after an epoch's last step, mid-epoch, and in evaluation.
    stops = [(0, 0), (1, 2), (3, 4), (5, 6), (8, 8)]
    for turn, (stop_at, stopped) in enumerate(stops):
        with pytest.raises(Interrupted, match=f"after step {stopped}"):
            run(tmp_path / f"run {turn}", *data, *settings, stop_at=stop_at)
        for name in "run", "data":
            (tmp_path / f"{name} {turn}").rename(tmp_path / f"{name} {turn + 1}")
        data = use_set(tmp_path / f"data {turn + 1}")
    folder = tmp_path / f"run {len(stops)}"
    run(folder, *data, *settings)
    assert_same(folder, tmp_path / "whole")
    assert timeless(folder) == timeless(tmp_path / "whole")


def test_more_epochs_extend_a_run(tmp_path, finished):
    run(tmp_path / "whole", "train.epochs=4")
    run(finished, "train.epochs=4")
    assert_same(finished, tmp_path / "whole")
    assert [record["epoch"] for record in metrics(finished)] == [1, 2, 3, 4]
    assert [path.stem for path in checkpoints(finished)] == ["step-000000009", "step-000000012"]


def test_a_finished_run_restores_its_results_and_trains_no_more(finished, plain_run):
    for name in "model.safetensors", "metrics.jsonl", "report.html":
        (finished / name).unlink()
    run(finished)
    assert_same(finished, plain_run)
    assert metrics(finished) == metrics(plain_run) and (finished / "report.html").exists()


def test_a_run_cut_short_at_an_epochs_end_is_still_evaluated(finished):
    checkpoints(finished)[-1].unlink()
    run(finished, "train.epochs=1")
    (record,) = metrics(finished)
    assert record["epoch"] == 1 and "mean_ap" in record


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("seed=1", "different run: seed was 0 and is now 1"),
        ("model.options.depth=3", "model.options.depth was 2 and is now 3"),
        ("model.input_size=64x32", "model.input_size"),
        ("model.weights=pretrained", "other weights"),
        ("data.train_identities=0:14", "images or their labels"),
        ("train.epochs=1", "past epoch 1"),
    ],
)
def test_a_different_run_is_refused_and_nothing_changes(finished, setting, message):
    before = contents(finished)
    with pytest.raises(UserError, match=message):
        run(finished, setting)
    assert contents(finished) == before


def test_a_changed_image_is_a_different_run(tmp_path):
    data = write_set(tmp_path / "data", demo_rows(train=9))
    run(tmp_path / "run", *data, "train.epochs=0")
    shutil.copy(tmp_path / "data/0001.jpg", tmp_path / "data/0000.jpg")
    with pytest.raises(UserError, match="images or their labels"):
        run(tmp_path / "run", *data)


def test_starting_weights_may_move_or_go_but_not_change(tmp_path):
    def resume(name):
        return run(tmp_path / "run", "train.epochs=0", f"model.weights={tmp_path / name}")

    tiny_model_file(tmp_path / "first")
    records = resume("first")
    (tmp_path / "first").rename(tmp_path / "moved")
    assert resume("first") == resume("moved") == records
    tiny_model_file(tmp_path / "first", seed=1)
    with pytest.raises(UserError, match="other weights"):
        resume("first")

from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from dist_reid.reporting.record import Record
from dist_reid.reporting.tensorboard import write_curves


def read(folder):
    events = EventAccumulator(str(folder / "tensorboard")).Reload()
    tags = events.Tags()["scalars"]
    return {tag: [(point.step, point.value) for point in events.Scalars(tag)] for tag in tags}


def test_tensorboard_shows_a_repeated_epoch_once(tmp_path):
    for epoch, loss in [(1, 4.0), (2, 3.0), (2, 2.5), (10, 1.0)]:
        write_curves(tmp_path, Record(epoch=epoch, loss=loss, clustering={"ami": 0.5}))
    assert read(tmp_path) == {
        "train/loss": [(1, 4.0), (2, 2.5), (10, 1.0)],
        "clustering/ami": [(1, 0.5), (2, 0.5), (10, 0.5)],
    }


def test_the_starting_model_has_scores_alone(tmp_path):
    scores = {"mean_ap": 0.25, "cmc": [0, 0, 0, 0, 0.5, 1], "seconds": {"evaluate": 2}}
    write_curves(tmp_path, Record(epoch=0, clusters=0, outliers=0, loss=None, **scores))
    assert read(tmp_path) == {
        "evaluation/mean_ap": [(0, 0.25)],
        "evaluation/rank5": [(0, 0.5)],
        "seconds/evaluate": [(0, 2)],
    }

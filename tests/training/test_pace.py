import pytest
from support.runs import run

from dist_reid.errors import Interrupted
from dist_reid.reporting.record import Record
from dist_reid.training.pace import Pace
from dist_reid.training.plan import Plan


def test_time_left_ignores_the_first_epoch_and_counts_evaluations():
    # An epoch has 6 passes of training and 4 of labelling, and every second one 3 of evaluation.
    pace = Pace(Plan(10, 1, 2), labelling_passes=4, evaluation_passes=3, evaluate_every=2)
    for epoch, seconds in enumerate([900, 26, 20], 1):
        pace.add(Record(epoch=epoch, seconds={"all": seconds}))
    assert pace.seconds_left(3) == 2 * (70 + 4 * 3)


def test_a_long_run_says_so_before_it_embeds_anything(tmp_path, capsys):
    with pytest.raises(Interrupted, match="after step 0"):
        run(tmp_path, "train.steps_per_epoch=1000000000", stop_at=0)
    err = capsys.readouterr().err
    assert "Training will take about" in err and "A GPU would be far quicker" in err

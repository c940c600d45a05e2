import shutil

import pytest
from support.runs import TinyRun, assert_same, metrics, on_ranks, run
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from dist_reid import Encoder, UserError
from dist_reid.commands.labelling_model import LabellingModel
from dist_reid.reporting.report import write_report

PLUGIN = """
from dist_reid import register_loss

@register_loss("apart")
def apart(batch):
    cosines = batch.embeddings @ batch.embeddings.T
    return cosines[batch.labels[:, None] != batch.labels].exp().mean()
"""


@pytest.fixture(scope="module")
def plugged(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plugged")
    (folder / "mine.py").write_text(PLUGIN)
    settings = [f"plugins={folder / 'mine.py'}", "losses.apart=3", "memory.proxy_weight=0.5"]
    run(folder / "run", *settings)
    return folder / "run", settings


def test_each_term_has_its_weight_and_its_curve(plugged):
    folder, _ = plugged
    record = metrics(folder)[-1]
    terms = record["losses"]
    assert record["loss"] == pytest.approx(
        terms["cluster"] + terms["proxy"] / 2 + 3 * terms["apart"]
    )
    assert len(EventAccumulator(str(folder / "tensorboard")).Reload().Scalars("losses/apart")) == 2
    assert "apart, epoch 2" in (folder / "report.html").read_text()


def test_a_term_over_the_whole_batch_is_the_same_on_three_ranks(plugged, tmp_path):
    on_ranks(3, {"run": TinyRun(tmp_path, plugged[1])})
    assert_same(tmp_path, plugged[0], 1e-4)


def test_opening_a_run_folder_imports_none_of_its_plugins(plugged, tmp_path):
    folder = shutil.copytree(plugged[0], tmp_path / "theirs")
    (tmp_path / "evil.py").write_text("raise SystemError('imported')")
    recipe = folder / "config.yaml"
    theirs = recipe.read_text().replace(plugged[1][0].partition("=")[2], str(tmp_path / "evil.py"))
    recipe.write_text(theirs)
    assert "evil.py" in theirs and not LabellingModel.load(folder, ["device=cpu"]).config.plugins
    assert Encoder.load(folder, device="cpu").width == 64 and write_report(folder).is_file()


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("losses.clustre=1", "no loss term clustre. Did you mean cluster"),
        ("losses.cluster=0", "Every loss term has the weight 0"),
        ("plugins=absent.py", "Cannot import the plugin absent.py"),
    ],
)
def test_mistakes_are_named(tmp_path, setting, message):
    with pytest.raises(UserError, match=message):
        run(tmp_path, setting)

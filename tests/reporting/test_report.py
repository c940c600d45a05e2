import json
import os
import shutil
from html.parser import HTMLParser

import numpy as np
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from support.image_trees import write_images

from dist_reid.commands.report import run_report
from dist_reid.config import Config
from dist_reid.data.sets import ImageSet
from dist_reid.data.store import open_store
from dist_reid.errors import UserError
from dist_reid.recipes import settings_of
from dist_reid.reporting.charts import BOTTOM, LEFT, RIGHT, TOP, line_chart
from dist_reid.reporting.record import Record
from dist_reid.reporting.report import write_report
from dist_reid.reporting.snapshot import save_snapshot
from dist_reid.reporting.verdicts import judge

HEALTHY = {
    "images": 1000,
    "clusters": 80,
    "outliers": 50,
    "eps": 0.6,
    "loss": 1.5,
    "stability": 0.9,
    "cross_camera_share": 0.8,
    "largest_share": 0.03,
    "seconds": {"embed": 1, "train": 4},
    "estimates": {"answers": 30, "precision": [0.8, 0.93, 0.99], "individuals": [61, 75, 96]},
}
SCORES = {"mean_ap": 0.512, "rank1": 0.75, "cmc": [0.75, 0.9]}
START = {"epoch": 0, "clusters": 0, "outliers": 0, "loss": None, "seconds": {}, **SCORES}


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.elements, self.text = [], ""
        self.feed(path.read_text(encoding="utf-8"))
        self.sections = [element["id"] for element in self.elements if element["tag"] == "section"]

    def handle_starttag(self, tag, attributes):
        self.elements.append({"tag": tag, **dict(attributes)})

    def handle_data(self, data):
        self.text += data


def write_run(folder, records, epochs=3, data="crops"):
    folder.mkdir(exist_ok=True)
    settings = {"seed": 0, "train": {"epochs": epochs}, "data": {"path": data}}
    (folder / "config.yaml").write_text(yaml.safe_dump(settings))
    if records:
        (folder / "metrics.jsonl").write_text("".join(f"{json.dumps(r)}\n" for r in records))
    return folder


def test_a_page_stands_alone_and_names_stay_text(tmp_path):
    names = ["<script>.jpg", '"><b onclick=x>.jpg', "{{7}}=1+1.jpg", os.fsdecode(b"\xff.jpg")]
    images = ImageSet(write_images(tmp_path / "data", names), tuple(names))
    store = open_store(images, (12, 8), cache_gb=0, skip_unreadable=False)
    quality = {"clustering": {"ami": 0.8}, "clustering_uncalibrated": {"ami": 0.7}}
    records = [{"epoch": epoch, **HEALTHY, **quality} for epoch in (1, 2, 3)]
    run = write_run(tmp_path / "<script>", [*records[:2], records[2] | SCORES], data="<script>")
    save_snapshot(run, store, np.array([0, 0, 1, -1]), np.eye(4), None, epoch=3)
    shutil.rmtree(tmp_path / "data")

    page = Page(write_report(run))
    assert page.sections == ["clusters", "health", "retrieval", "training", "time", "quality"]
    for words in "Finished at epoch 3", "51.2%", "Before, epoch 2: 0.7", "No warning", "<script>":
        assert words in page.text
    assert "95% interval 61 to 96" in page.text
    pictures = [element for element in page.elements if element["tag"] == "img"]
    assert {picture["title"] for picture in pictures} == {*names[:3], "\ufffd.jpg"}
    assert all(picture["src"].startswith("data:image/jpeg") for picture in pictures)
    assert not [e for e in page.elements if e["tag"] == "script" or {"href", "onclick"} & set(e)]


@pytest.mark.parametrize(
    ("records", "epochs", "words", "sections"),
    [
        ([], 3, "No epoch has finished", []),
        ([START], 0, "The starting model", ["retrieval"]),
        ([{"epoch": 1, **HEALTHY}], 3, "epoch 1 of 3", ["health", "training", "time"]),
    ],
)
def test_runs_with_little_to_show(tmp_path, records, epochs, words, sections):
    page = Page(write_report(write_run(tmp_path, records, epochs)))
    assert words in page.text
    assert page.sections == sections


def test_a_line_being_written_is_skipped_and_a_damaged_one_is_named(tmp_path):
    metrics = write_run(tmp_path, [{"epoch": 1, **HEALTHY}]) / "metrics.jsonl"
    metrics.write_text(metrics.read_text() + '{"epoch": 2, "clu')
    assert "epoch 1 of 3" in Page(write_report(tmp_path)).text
    metrics.write_text(metrics.read_text() + "\n")
    with pytest.raises(UserError, match="Line 2"):
        write_report(tmp_path)


def test_another_folder_is_refused(tmp_path):
    with pytest.raises(UserError, match="Name a run's folder"):
        write_report(tmp_path)
    (tmp_path / "config.yaml").write_text("[")
    with pytest.raises(UserError, match="does not hold a run's settings"):
        write_report(tmp_path)
    assert not (tmp_path / "report.html").exists()


@pytest.mark.parametrize(
    ("change", "subject", "advice"),
    [
        ({"outliers": 600}, "Outliers", "raise `clustering.eps` from 0.60"),
        ({"largest_share": 0.15}, "Largest cluster", "lower `clustering.eps` from 0.60"),
        ({"clusters": 20}, "Clusters", "lower `clustering.eps`"),
        ({"stability": 0.2}, "Stability", "train.learning_rate"),
        ({"cross_camera_share": 0.1}, "Across cameras", "data.use_cameras"),
        ({"loss": 6.0}, "Loss", "train.learning_rate"),
        ({"clustering": {"ari": 0.3}}, "True identities", "dist-reid review"),
        ({"estimates": {}}, "Identities", "Look at the pictures"),
        (
            {"estimates": HEALTHY["estimates"] | {"precision": [0.5, 0.8, 0.9]}},
            "Precision",
            "review",
        ),
        ({"mean_ap": 0.3}, "Change in mAP", "train.learning_rate"),
    ],
)
def test_each_fault_gets_its_own_warning_and_remedy(tmp_path, change, subject, advice):
    records = [START, {"epoch": 2, **HEALTHY}, {"epoch": 3, **HEALTHY, **change}]
    (worry,) = (v for v in judge([Record(**record) for record in records]) if not v.healthy)
    assert worry.subject == subject
    assert advice in worry.remedy
    assert worry.remedy.replace("`", "") in Page(write_report(write_run(tmp_path, records))).text


@given(st.lists(st.floats(-1e6, 1e6, width=32), min_size=1, max_size=60), st.booleans())
def test_every_point_lies_inside_its_chart(values, zero):
    chart = line_chart("", {"": enumerate(values, 1)}, zero=zero)
    assert chart.x_ticks
    assert 2 <= len(chart.y_ticks) <= 8
    assert all(LEFT <= x <= RIGHT and TOP <= y <= BOTTOM for x, y, _ in chart.lines[""])


def test_a_loss_with_the_proxy_term_is_not_judged():
    records = [Record(epoch=3, **HEALTHY | {"loss": 6.0})]
    assert all(verdict.healthy for verdict in judge(records, proxies=True))


def test_every_remedy_names_real_settings():
    verdicts = judge([Record(**START), Record(epoch=3, clustering={"ami": 1}, **HEALTHY, **SCORES)])
    named = {name.split("=")[0] for v in verdicts for name in v.remedy.split("`")[1::2]}
    assert len(verdicts) == 8
    assert named <= {*settings_of(Config()), "dist-reid review"}


@pytest.mark.parametrize("fingerprint", ["same", "other"])
def test_runs_are_compared_and_scores_on_other_images_are_flagged(tmp_path, fingerprint):
    def scored(name, score, test, **how):
        protocol = {"fingerprint": test, "description": f"Open set {test}."}
        record = {"epoch": 1, **HEALTHY, **SCORES, "mean_ap": score, "protocol": protocol}
        return write_run(tmp_path / name, [record], **how)

    runs = [scored("<b>", 0.4, "same"), scored("longer", 0.6, fingerprint, epochs=9)]
    for _ in range(2):  # The page may be written again.
        run_report(runs, tmp_path / "both.html")
    text = Page(tmp_path / "both.html").text
    for words in "40.0%", "60.0%", "<b>, epoch 1: 40%", "train.epochs", f"Open set {fingerprint}":
        assert words in text
    assert "seed" not in text and ("cannot be compared" in text) == (fingerprint == "other")


@pytest.mark.parametrize(("cluster", "healthy"), [(0.5, True), (9.0, False)])
def test_only_the_cluster_term_is_set_beside_guessing(cluster, healthy):
    record = Record(epoch=3, **HEALTHY | {"loss": 20.0}, losses={"cluster": cluster, "stripes": 5})
    assert next(x for x in judge([record]) if x.subject == "Loss").healthy == healthy

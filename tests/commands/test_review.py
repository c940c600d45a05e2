import os
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright
from support.catalogue import SCALE, dist_reid, table, write_sightings
from support.runs import contents, demo_rows, metrics, run, write_set
from support.tiny_models import tiny_model_file

from dist_reid.commands import labelling_model
from dist_reid.labelling.answers import read_answers

HOSTILE = ["</script><img src=x onerror=document.title=1>", '=1,"2"', "{{7}}"]


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tiny_model_file(Path("model"), same_object=SCALE)
    write_sightings(
        Path("crops"), {f"x{HOSTILE[n % 3]}{n}.png"[1 + (n % 3 == 0) :]: n // 3 for n in range(18)}
    )


@pytest.fixture
def browser_page():
    if not (chromium := shutil.which("chromium")) and not os.environ.get("CI"):
        pytest.skip("needs chromium on the PATH")
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=quiet)
        yield browser.new_page()
        browser.close()


def test_the_page_is_answered_by_keys_survives_a_reload_and_saves_all_answers(browser_page):
    page, requests = browser_page, []
    first, second, *_ = sorted(str(x.relative_to("crops")) for x in Path("crops").rglob("{*.png"))
    Path("old.csv").write_text(f"a,b,same\n{first},{second},no\ngone.png,{first},yes\n")
    words = ["review", "model", "crops", "--out", "page.html", "--count", 8, "data.answers=old.csv"]
    assert not dist_reid(*words)
    page.on("request", lambda request: requests.append(request.url))
    page.goto(Path("page.html").absolute().as_uri())
    assert page.locator("figure > img").evaluate_all("x => x.map(i => i.naturalWidth)") == [8, 8]

    shown = []
    for key in "duSd":
        shown.append(page.locator("figcaption").all_inner_texts())
        page.keyboard.press(key)
    page.keyboard.press("z")
    page.reload()
    assert page.locator("figcaption").all_inner_texts() == shown[3]
    with page.expect_download() as download:
        page.get_by_text("Save answers").click()
    saved = [answer[:3] for answer in read_answers(download.value.path())]
    given = [
        (*(x.removeprefix("./") for x in pair), same)
        for pair, same in zip(shown, [False, None, True], strict=False)
    ]
    assert saved == [(first, second, False), ("gone.png", first, True), *given]
    assert all(Path("crops", path).is_file() for answer in given for path in answer[:2])

    for _ in range(8):
        page.keyboard.press("u")
    assert page.get_by_text("That was the last question").is_visible()
    assert page.title() == "Same or different?" and all(x.startswith("file:") for x in requests)


def test_a_table_of_questions_that_has_been_answered_is_never_replaced(capsys):
    words = ["review", "model", "crops", "--out", "pairs.csv", "--count", 5]
    assert not dist_reid(*words) and not dist_reid(*words)
    pairs = table("pairs.csv")
    assert len(pairs) == 5 and list(pairs[0]) == ["a", "b"]
    assert all(Path("crops", x).is_file() and x[0] != "=" for pair in pairs for x in pair.values())
    Path("pairs.csv").write_text(answered := "a,b,same\n1.png,2.png,yes\n")
    assert dist_reid(*words) == 1 and Path("pairs.csv").read_text() == answered


def test_answers_continue_the_run_once_and_give_estimates(tmp_path, capsys):
    rows = demo_rows(query=0, gallery=0)
    data = write_set(tmp_path / "data", [{"path": row["path"]} for row in rows])
    run(tmp_path / "run", *data)
    assert "No warning signs" not in Path("run/report.html").read_text()
    assert not dist_reid("review", "run", "data/list.csv", "--out", "pairs.csv", "--count", 150)
    truth = {f"{number:04}.jpg": row["identity"] for number, row in enumerate(rows)}
    lines = [f"{a},{b},{truth[a] == truth[b]}" for a, b in map(dict.values, table("pairs.csv"))]
    Path("answers.csv").write_text("\n".join(["a,b,same", *lines]))

    run(tmp_path / "run", *data, "data.answers=answers.csv")
    records = metrics(tmp_path / "run")
    assert [record["epoch"] for record in records] == [1, 2, 3, 4]
    assert records[-1]["estimates"]["answers"] >= 15
    assert "random answers" in Path("run/report.html").read_text()
    before = contents(tmp_path / "run" / "checkpoints")
    for again in ["data.answers=answers.csv"], []:
        assert run(tmp_path / "run", *data, *again) == records
    assert contents(tmp_path / "run" / "checkpoints") == before


def test_only_a_runs_own_images_are_labelled_without_its_scale(tmp_path, monkeypatch):
    run(tmp_path / "run", *write_set(tmp_path / "own", demo_rows()), "train.epochs=1")
    scales, assign = [], labelling_model.assign_labels

    def watched(*arguments, scale):
        scales.append(scale)
        return assign(*arguments, scale=scale)

    monkeypatch.setattr(labelling_model, "assign_labels", watched)
    for images in "own", "crops":
        assert not dist_reid("review", "run", images, "--out", f"{images}.csv", "--count", 5)
    assert scales[0] is None and scales[1] is not None

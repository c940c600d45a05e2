import json
import shutil
from pathlib import Path

import pytest
from support.catalogue import SCALE, column, dist_reid, table, write_sightings
from support.tiny_models import tiny_model_file

NAMES = ["Ada", "=Bo", "Cy"]
FOLDERS = "data.folders=identity"


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tiny_model_file(Path("model"), same_object=SCALE)
    write_sightings(Path("named"), {f"{NAMES[n // 3]}/{n}.png": n // 3 for n in range(9)})
    write_sightings(Path("monday"), {f"{n}.png": seen for n, seen in enumerate([0, 1, 7, 7, 8])})
    write_sightings(Path("tuesday"), {f"{n}.png": seen for n, seen in enumerate([9, 7, 2])})


def identify(query, *galleries, model="model"):
    given = [word for gallery in galleries for word in ("--gallery", gallery)]
    assert not dist_reid("identify", model, *given, "--query", query, "--out", "out.csv", FOLDERS)
    return list(column("out.csv", "identity").values())


def keep_output(name):
    for suffix in ".csv", ".embeddings.npz":
        Path(f"out{suffix}").rename(f"{name}{suffix}")


@pytest.mark.parametrize("saved", [False, True])
def test_sightings_are_known_or_new(saved):
    if saved:
        for folder in "named", "monday":
            dist_reid("embed", "model", folder, "--out", f"{folder}.npz", FOLDERS)
            shutil.rmtree(folder)
    names = identify(f"monday{'.npz' * saved}", f"named{'.npz' * saved}")
    assert names == ["Ada", "'=Bo", "new-1", "new-1", "new-2"]
    assert list(table("out.csv")[0]) == ["path", "identity", "probability"]
    assert all(0.9 < float(share) <= 1 for share in column("out.csv", "probability").values())


def test_tomorrow_keeps_todays_names_as_edited_without_todays_images():
    identify("monday", "named")
    keep_output("day")
    shutil.rmtree("monday")
    assert identify("tuesday", "named", "day.csv") == ["new-3", "new-1", "Cy"]
    Path("day.csv").write_text(Path("day.csv").read_text().replace("new-1", "Di").replace(",", ";"))
    assert identify("tuesday", "day.csv") == ["new-3", "Di", "new-4"]


def test_after_training_again_an_earlier_output_is_embedded_anew():
    identify("monday", "named")
    keep_output("day")
    tiny_model_file(Path("later"), seed=1, same_object=SCALE)
    assert identify("tuesday", "day.csv", model="later")[1] == "new-1"


def test_cluster_spreads_names_and_its_table_is_a_gallery():
    write_sightings(Path("all"), {f"{n}.png": n // 5 for n in range(15)})
    rows = "".join(f"{n}.png,{'Ada' * (n == 0)},door,{n // 5},{n % 5}\n" for n in range(15))
    Path("all/list.csv").write_text("path,identity,camera,track,frame\n" + rows)
    assert not dist_reid("cluster", "model", "all/list.csv", "--out", "found.csv")
    assert list(table("found.csv")[0]) == ["path", "cluster", "name", "camera", "track", "frame"]
    assert list(column("found.csv", "name").values()) == ["Ada"] * 5 + [""] * 10
    assert identify("monday", "found.csv")[:3] == ["Ada", "found-1", "new-1"]


def test_a_model_without_a_scale_gets_one_or_a_remedy(capsys):
    tiny_model_file(Path("old"))
    assert identify("monday", "named", model="old")[:2] == ["Ada", "'=Bo"]
    assert "fitted to these images" in capsys.readouterr().err
    words = ["--gallery", "named/Ada/0.png", "--query", "monday/0.png", "--out", "out.csv"]
    assert dist_reid("identify", "old", *words, "data.pattern=(?P<identity>.)") == 1
    assert "train.epochs=0" in capsys.readouterr().err


def test_a_gallery_without_names_is_refused(capsys):
    assert dist_reid(
        "identify", "model", "--gallery", "named", "--query", "monday", "--out", "o.csv"
    )
    assert FOLDERS in capsys.readouterr().err and not Path("o.csv").exists()


def test_search_shows_names_and_probabilities(capsys):
    words = ["search", "model", "--gallery", "named", "--query", "monday/0.png", FOLDERS]
    dist_reid(*words, "--json", "--html", "page.html")
    first, *_, last = json.loads(capsys.readouterr().out)[0]["matches"]
    assert first["name"] == "Ada" and first["probability"] > 0.9 > 0.1 > last["probability"]
    assert "<b>Ada</b>" in Path("page.html").read_text()
    dist_reid(*words)
    assert capsys.readouterr().out.splitlines()[1].endswith(f"%  {first['path']}  (Ada)")


@pytest.mark.parametrize(("midpoint", "scores"), [(0.97, (1, 1)), (1.2, (0, 1)), (-2, (1, 0))])
def test_evaluate_scores_known_and_new_individuals(capsys, midpoint, scores):
    tiny_model_file(Path("model"), same_object=SCALE._replace(midpoint=midpoint))
    write_sightings(Path("herd"), {f"{n // 4}/{n}.png": n // 4 for n in range(48)})
    assert not dist_reid("evaluate", "model", "--data", "herd", "--json", FOLDERS)
    result = json.loads(capsys.readouterr().out)
    assert (result["baks"], result["baus"]) == scores

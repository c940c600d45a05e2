import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from support.image_trees import write_images
from support.tiny_models import tiny_model_file

from dist_reid import Encoder, UserError
from dist_reid.commands.embed import run_embed
from dist_reid.commands.search import run_search
from dist_reid.distributed.world import World
from dist_reid.reporting import search_page

NAMES = sorted(["<script>.jpg", '"><b x=".jpg', "=1+1.jpg", "a/b.png", "line\nbreak.png"])


@pytest.fixture(autouse=True)
def workplace(tmp_path):
    model = tiny_model_file(tmp_path / "model")
    write_images(tmp_path / "gallery", NAMES)
    write_images(tmp_path / "query", ["<script>.jpg", "other.png"])
    alone = World.alone(torch.device("cpu"))
    run_embed(model, tmp_path / "gallery", tmp_path / "saved.npz", [], alone)


@pytest.fixture
def search(tmp_path, capsys):
    def run(gallery="saved.npz", query="query", model="model", settings=(), **options):
        paths = (tmp_path / name for name in (model, gallery, query))
        options = {"top": 3, "as_json": True, "html": None} | options
        run_search(*paths, ["device=cpu", *settings], **options)
        printed = capsys.readouterr().out
        return json.loads(printed) if options["as_json"] else printed

    return run


@pytest.mark.parametrize("gallery", ["gallery", "saved.npz"])
def test_matches_are_the_nearest_by_cosine(tmp_path, search, gallery):
    encoder = Encoder.load(tmp_path / "model", device="cpu")
    keys = encoder([tmp_path / "gallery" / name for name in NAMES])
    results = search(gallery)
    assert [result["query"] for result in results] == ["<script>.jpg", "other.png"]
    for result in results:
        cosines = keys @ encoder(tmp_path / "query" / result["query"])[0]
        assert result["matches"] == [
            {"path": NAMES[row], "cosine": pytest.approx(cosines[row], abs=1e-5)}
            for row in np.argsort(-cosines)[:3]
        ]


def test_one_query_prints_a_line_for_each_match(search):
    lines = search(query="query/<script>.jpg", top=99, as_json=False).splitlines()
    assert lines[:2] == ["<script>.jpg", "    1.000  <script>.jpg"]
    assert len(lines) == 1 + len(NAMES)


def test_embeddings_of_another_model_are_refused(tmp_path, search):
    tiny_model_file(tmp_path / "other", seed=1)
    for change in {"model": "other"}, {"settings": ["model.input_size=32x32"]}:
        with pytest.raises(UserError, match="made by another model"):
            search(**change)
    shutil.copy(tmp_path / "model", tmp_path / "copy")
    assert search(model="copy") == search()


def test_files_that_embed_did_not_write_are_refused(tmp_path, search):
    good = dict(np.load(tmp_path / "saved.npz"))
    for arrays, message in [
        ({"embeddings": good["embeddings"]}, "no file of embeddings"),
        (good | {"paths": good["paths"].astype(object)}, "no file of embeddings"),
        (good | {"paths": good["paths"][1:]}, "one embedding for each"),
        (good | {"format": 2}, "has format 2"),
    ]:
        np.savez(tmp_path / "bad.npz", **arrays)
        with pytest.raises(UserError, match=message):
            search("bad.npz")
    (tmp_path / "bad.npz").write_bytes((tmp_path / "saved.npz").read_bytes()[:500])
    with pytest.raises(UserError, match="damaged"):
        search("bad.npz")


def test_the_page_keeps_names_as_text_and_survives_lost_files(tmp_path, search):
    (tmp_path / "gallery" / "a" / "b.png").unlink()
    write_images(tmp_path / "query", [os.fsdecode(b"\xff.png")])
    search(top=5, html=tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert "<script" not in page and "<b x" not in page and "&lt;script&gt;.jpg" in page
    assert page.count('<img src="data:image/jpeg') == 3 * 5 and page.count(">unreadable<") == 3


def test_a_long_page_is_cut_and_says_so(tmp_path, search, monkeypatch):
    monkeypatch.setattr(search_page, "MAX_PICTURES", 9)
    assert len(search(query="saved.npz", html=tmp_path / "page.html")) == 5
    page = (tmp_path / "page.html").read_text()
    assert page.count("<section>") == 2 and "first 2 of 5 queries" in page


@pytest.mark.parametrize(("query", "status"), [("query", 0), ("absent", 1)])
def test_as_a_program_it_prints_its_results_or_its_error_and_nothing_else(
    tmp_path, search, query, status
):
    words = f"-m dist_reid search model --gallery saved.npz --query {query} --top 3 --json"
    command = [sys.executable, *words.split(), "device=cpu"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == status and len(done.stderr.splitlines()) == status, done.stderr
    if status == 0:
        assert [x["query"] for x in json.loads(done.stdout)] == [x["query"] for x in search()]

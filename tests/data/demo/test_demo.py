from concurrent.futures import ThreadPoolExecutor

import numpy as np
from support.image_trees import counts

from dist_reid.config import DEMO_DATA, DataConfig
from dist_reid.data.demo import demo_manifest
from dist_reid.data.demo.figures import invent_people
from dist_reid.data.layouts import load_dataset


def test_the_demo_set_tests_on_identities_of_its_own():
    data = load_dataset(DataConfig(path=DEMO_DATA))
    assert (data.layout, data.presplit, counts(data)) == ("demo", True, (1200, 200, 400))
    assert set(data.train.identities) == set(range(100))
    assert set(data.query.identities) == set(data.gallery.identities) == set(range(100, 150))
    assert set(data.train.cameras) == set(data.query.cameras) == set(range(4))


def test_no_two_people_dress_alike():
    people = invent_people(150, np.random.default_rng(0))
    assert len({(person.top, person.bottom, person.pattern) for person in people}) == 150


def test_it_is_drawn_the_same_after_an_interruption_and_under_concurrency(tmp_path, monkeypatch):
    def contents(folder):
        return {file.relative_to(folder): file.read_bytes() for file in folder.rglob("*.*")}

    first = demo_manifest().parent
    monkeypatch.setenv("DIST_REID_CACHE", str(tmp_path))
    unfinished = tmp_path / "demo" / first.name / "train"
    unfinished.mkdir(parents=True)
    (unfinished / "half.jpg").touch()
    with ThreadPoolExecutor(3) as pool:
        (manifest,) = set(pool.map(lambda _: demo_manifest(), range(3)))
    assert manifest.parent == unfinished.parent
    assert contents(manifest.parent) == contents(first)

"""Folders as people in this field have them, on which a careless reader flatters a model."""

import shutil
from itertools import product

import numpy as np
from PIL import Image

PEOPLE = range(1, 13)


class Photographer:
    """A picture depends on who is in it and, more strongly, on the camera. No two are equal."""

    def __init__(self, root):
        self.root, self.noise = root, np.random.default_rng(0)

    def pixels(self, who, camera=0):
        person = np.random.default_rng([1, who]).uniform(0, 60, (4, 2, 3))
        scene = np.random.default_rng([2, who, camera]).uniform(0, 170, (4, 2, 3))
        blocks = np.kron(person + scene, np.ones((8, 8, 1)))
        return np.uint8(blocks + self.noise.uniform(0, 20, blocks.shape))

    def take(self, path, who, camera=0, copies=()):
        first, *others = (self.root / name for name in (path, *copies))
        for file in first, *others:
            file.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(self.pixels(who, camera)).save(first)
        for file in others:
            shutil.copy(first, file)


def write_cases(root):
    photographer = Photographer(root)
    _write_market_and_its_near_misses(photographer.take)
    _write_own_data(photographer.take)
    rows = [
        f"{who}_{shot}.jpg,animal{who},{'train' if shot else 'test'}\n"
        for who, shot in product(PEOPLE, range(4))
    ]
    (root / "closed-set/list.csv").write_text("path,identity,split\n" + "".join(rows))
    grey = photographer.pixels(1)[..., 0]
    (root / "depths").mkdir()
    Image.fromarray(grey).save(root / "depths/plain.png")
    for bits in 8, 10, 12:
        Image.fromarray(np.uint16(grey) << bits - 8).save(root / f"depths/{bits}-in-16.png")
    return root


def _write_market_and_its_near_misses(take):
    for who, camera, shot in product(PEOPLE, (1, 2, 3), range(3)):
        name = f"{who:04}_c{camera}s1_{shot:06}_00.jpg"
        if who <= 4:
            folder = "bounding_box_train"
            prepared = "train_all", "val" if (camera, shot) == (1, 0) else "train"
        elif shot:
            folder, prepared = "bounding_box_test", ["gallery"]
        else:
            folder, prepared = "query", ["query", "multi-query"]
        copies = [f"prepared/{top}/{who:04}/{name}" for top in prepared]
        take(f"flat/{folder}/{name}", who, camera, copies)
        take(f"renamed/{folder}/{who}_clip{camera}_{shot}.jpg", who, camera)
        take(f"one-camera/{folder}/{who:04}_c1s1_{camera}{shot:05}_00.jpg", who)
        take(f"no-matches/{folder}/{who + 50 * (folder == 'query'):04}{name[4:]}", who, camera)
    junk = "-1_c1s1_000001_00.jpg"
    take(f"flat/bounding_box_test/{junk}", 5, 1, [f"prepared/gallery/-1/{junk}"])


def _write_own_data(take):
    for who, shot in product(PEOPLE, range(4)):
        take(f"closed-set/{who}_{shot}.jpg", who, shot)
        query = [] if shot else [f"copied/query/{who}/first.jpg"]
        take(f"copied/gallery/{who}/{shot}.jpg", who, shot, query)
        take(f"twice/train/{who}/{shot}.jpg", who, shot, [f"twice/val/{who}/{shot}.jpg"])
        take(f"formats/{who}_{shot}.{'avif' if shot % 2 else 'jpg'}", who, shot)
        take(f"days/day{(who + 5) // 6}/cam1_track{who % 6}_{shot}.jpg", who)
        for view in 1, 2:
            take(f"crops/{who}/c{view}_{shot}.png", who, view)
        for track in range(3):
            take(f"tracks/{who}/track{3 * who + track}_{shot}.jpg", who, track)

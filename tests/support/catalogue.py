"""Pictures that a tiny model tells apart, and the commands run on them."""

import csv
from pathlib import Path

import pytest
from PIL import Image
from support.image_trees import noise

from dist_reid import cli
from dist_reid.algorithms.same_object import SameObjectScale

SCALE = SameObjectScale(0.97, 300, 0.8)


def write_sightings(folder, objects):
    """`objects` gives each path's object."""
    for number, (path, seen) in enumerate(objects.items()):
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(noise(seen) // 8 * 7 + noise(1000 + number) // 8).save(folder / path, "PNG")
    return folder


def dist_reid(*arguments):
    with pytest.raises(SystemExit) as ended:
        cli.main([*map(str, arguments), "device=cpu"])
    return ended.value.code


def table(path):
    with Path(path).open(newline="") as file:
        return list(csv.DictReader(file))


def column(path, name):
    return {row["path"]: row[name] for row in table(path)}

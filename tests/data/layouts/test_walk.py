import os

from support.image_trees import write_images

from dist_reid.data.layouts.walk import find_images


def test_images_are_found_and_litter_is_named(tmp_path):
    images = ["=1+1.jpg", "B.JPG", "a/b/c.TiFf", "é 猫/<script>.webp", os.fsdecode(b"\xff.png")]
    litter = ["._B.JPG", ".git/x.png", "__MACOSX/x.png", "a/Thumbs.db", "notes.txt"]
    paths, skipped = find_images(write_images(tmp_path, images + litter))
    assert paths == sorted(images)
    names = [entry.path for entry in skipped]
    assert names == ["._B.JPG", ".git", "__MACOSX", "a/Thumbs.db", "notes.txt"]


def test_links_are_followed_but_never_round_a_loop(tmp_path):
    write_images(tmp_path, ["data/z/1.png", "outside/2.png", "neighbour/3.png"])
    links = {
        "alias": "z",
        "z/loop": "..",
        "up": "..",
        "more": "../outside",
        "self": "self",
        "file.png": "../outside/2.png",
        "broken.png": "nowhere",
    }
    for name, target in links.items():
        (tmp_path / "data" / name).symlink_to(target)
    paths, skipped = find_images(tmp_path / "data")
    assert paths == ["broken.png", "file.png", "more/2.png", "z/1.png"]
    assert {entry.path for entry in skipped} == {"alias/", "z/loop/", "up/", "self"}

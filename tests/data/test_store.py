import os
import resource
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image
from support.image_trees import noise, write_images

from dist_reid.data import cache
from dist_reid.data.images import read_images
from dist_reid.data.sets import ImageSet
from dist_reid.data.store import open_store
from dist_reid.errors import UserError

SIZE = (16, 8)
PATHS = tuple(f"{number:02}.png" for number in range(30))

# Opens the store, saying when it has written pixels; with "die", it is killed at that moment.
OPENER = f"""
import os, signal, sys
from pathlib import Path
from dist_reid.data import store
from dist_reid.data.sets import ImageSet

scan = store._scan
def announced(*arguments):
    index = scan(*arguments)
    print("built", flush=True)
    if "die" in sys.argv:
        os.kill(os.getpid(), signal.SIGKILL)
    return index
store._scan = announced
images = ImageSet(Path(sys.argv[1]), {PATHS})
print(store.open_store(images, {SIZE}, cache_gb=1, skip_unreadable=False).fingerprint)
"""


@pytest.fixture
def images(tmp_path, monkeypatch):
    monkeypatch.setenv("DIST_REID_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(cache, "SPARE_BYTES", 0)
    return ImageSet(write_images(tmp_path / "images", PATHS), PATHS, np.arange(30))


def open_(images, size=SIZE, cache_gb=1, skip_unreadable=False):
    return open_store(images, size, cache_gb=cache_gb, skip_unreadable=skip_unreadable)


def pixel_files(images):
    return sorted(images.root.parent.glob("cache/images/*/pixels.u8"))


def assert_right(store):
    expected = read_images(store.images.files(), store.size)
    np.testing.assert_array_equal(store.take(np.arange(len(store))), expected)


def test_cached_and_streamed_stores_agree(images, capsys):
    streamed = open_(images, cache_gb=0)
    assert "Streaming 30 images" in capsys.readouterr().err
    cached = open_(images)
    assert (streamed.pixels, cached.pixels.shape) == (None, (30, *SIZE, 3))
    assert cached.fingerprint == streamed.fingerprint
    rows = np.array([3, 29, 3, 0])
    expected = read_images(images.subset(rows).files(), SIZE)
    for store in (cached, streamed):
        store.take(rows)[:] = 0
        with ThreadPoolExecutor(3) as pool:
            for taken in pool.map(store.take, [rows] * 3):
                np.testing.assert_array_equal(taken, expected)
        assert store.take(rows[:0]).shape == (0, *SIZE, 3)


def test_an_empty_split_opens(images):
    assert open_(images.subset([])).take([]).shape == (0, *SIZE, 3)


def test_reopening_does_not_decode_again(images):
    open_(images)
    (file,) = pixel_files(images)
    file.write_bytes(bytes(file.stat().st_size))
    assert not open_(images).pixels.any()


def test_the_fingerprint_follows_names_and_contents_only(images, tmp_path):
    original = open_(images).fingerprint
    copy = shutil.copytree(images.root, tmp_path / "copy", copy_function=shutil.copy)
    assert open_(ImageSet(copy, PATHS), size=(4, 4)).fingerprint == original
    (copy / PATHS[-1]).rename(copy / "99.png")
    assert open_(ImageSet(copy, (*PATHS[:-1], "99.png"))).fingerprint != original


def test_a_change_is_noticed_even_with_the_same_size_and_date(images):
    file = images.files()[5]
    Image.fromarray(noise(1)).save(file, "BMP")
    before, status = open_(images).fingerprint, file.stat()
    Image.fromarray(noise(2)).save(file, "BMP")
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    after = open_(images)
    assert after.fingerprint != before
    assert_right(after)
    assert len(pixel_files(images)) == 1


@pytest.mark.parametrize("name", ["pixels.u8", "index.json"])
def test_a_damaged_cache_is_built_again(images, name):
    open_(images)
    os.truncate(pixel_files(images)[0].with_name(name), 20)
    assert_right(open_(images))


@pytest.mark.parametrize("cache_gb", [0, 1])
def test_a_few_unreadable_images_are_skipped_and_many_refused(images, cache_gb, capsys):
    images.files()[4].write_text("oops")
    images.files()[9].unlink()
    with pytest.raises(UserError, match=r"2 of 30 .*04\.png: not an image.*09\.png: no such"):
        open_(images, cache_gb=cache_gb)
    store = open_(images, cache_gb=cache_gb, skip_unreadable=True)
    assert "2 of 30" in capsys.readouterr().err
    assert [entry.path for entry in store.unreadable] == ["04.png", "09.png"]
    assert store.images.identities.tolist() == sorted(set(range(30)) - {4, 9})
    assert_right(store)
    for file in images.files()[20:25]:
        file.unlink()
    with pytest.raises(UserError, match="7 of 30"):
        open_(images, cache_gb=cache_gb, skip_unreadable=True)


def test_rows_stay_aligned_across_blocks(images):
    images.files()[0].unlink()
    rows = np.arange(1100) % 29 + 1
    rows[[3, 600, 1099]] = 0
    store = open_(images.subset(rows), skip_unreadable=True)
    assert len(store) == 1097
    assert_right(store)


def test_a_streamed_image_that_vanishes_is_an_error(images):
    store = open_(images, cache_gb=0)
    images.files()[2].unlink()
    with pytest.raises(UserError, match=r"02\.png"):
        store.take(np.array([2]))


def test_a_split_beyond_the_free_disk_streams(images, monkeypatch, capsys):
    monkeypatch.setattr(cache, "SPARE_BYTES", 10**18)
    assert open_(images).pixels is None
    assert "too little room" in capsys.readouterr().err


def test_a_write_that_fails_midway_streams(images):
    read_images(images.files(), SIZE)  # Numba writes its own cache before the limit applies.
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10**6, limits[1]))
    try:
        store = open_(images, size=(256, 128))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert store.pixels is None
    assert not pixel_files(images)
    assert_right(store)


def test_an_unusable_cache_folder_names_the_remedy(images, monkeypatch):
    monkeypatch.setenv("DIST_REID_CACHE", str(images.files()[0]))
    with pytest.raises(UserError, match="DIST_REID_CACHE"):
        open_(images)


def test_one_of_several_processes_builds(images):
    command = [sys.executable, "-c", OPENER, str(images.root)]
    processes = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(3)]
    words = [word for process in processes for word in process.communicate()[0].split()]
    assert sorted(words) == sorted(["built"] + [open_(images).fingerprint] * 3)


def test_a_killed_build_blocks_nobody_and_is_cleared_away(images):
    killed = subprocess.run([sys.executable, "-c", OPENER, str(images.root), "die"])
    assert killed.returncode == -signal.SIGKILL
    (litter,) = pixel_files(images)
    open_(images, size=(4, 4))
    assert not litter.parent.exists()
    assert_right(open_(images))


def test_old_entries_make_way_unless_they_are_in_use(images, monkeypatch):
    monkeypatch.setattr(cache, "MAX_TOTAL_BYTES", 1)
    in_use = open_(images, size=(2, 2))
    open_(images, size=(3, 3))
    open_(images, size=(4, 4))
    assert {file.stat().st_size for file in pixel_files(images)} == {90 * 4, 90 * 16}
    assert_right(in_use)


def test_entries_long_unused_are_removed(images):
    open_(images, size=(2, 2))
    (old,) = pixel_files(images)
    open_(images)
    assert old.exists()
    os.utime(old.with_name("index.json"), (1, 1))
    open_(images)
    assert not old.exists()

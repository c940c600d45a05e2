import json
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image
from support.footage import (
    manifest_rows,
    picture,
    position_of,
    positions_by_frame,
    write_frames,
    write_mot,
    write_video,
)

from dist_reid import UserError
from dist_reid.commands.crop import run_crop
from dist_reid.config import DataConfig
from dist_reid.data.boxes import cutting
from dist_reid.data.boxes.selection import Rules
from dist_reid.data.layouts import load_dataset

YOLO = f"0 0.25 {55 / 96} 0.25 {50 / 96}"


@pytest.fixture
def crop(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def crop(source, boxes, out="crops", every=1, **options):
        run_crop(Path(source), Path(boxes), Path(out), Rules(every=every), **options)
        return tmp_path / out

    return crop


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def contents(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.parametrize("files", [None, range(10), range(1, 11), range(500, 550, 5)])
def test_frames_from_0_or_1_find_their_pixels_and_keep_their_numbers(tmp_path, crop, first, files):
    source = write_frames(tmp_path / "a", files) if files else write_video(tmp_path / "a.mp4", 10)
    out = crop(source, write_mot(tmp_path / "boxes.txt", range(first, first + 8)))
    assert positions_by_frame(out) == {first + position: position for position in range(8)}


def test_a_table_that_could_count_from_either_must_say(tmp_path, crop):
    write_video(tmp_path / "a.mp4", 10)
    write(tmp_path / "b.csv", "frame,x,y,w,h\n4,20,30,40,50")
    with pytest.raises(UserError, match="--first-frame 0 or"):
        crop("a.mp4", "b.csv")
    assert positions_by_frame(crop("a.mp4", "b.csv", first_frame=0)) == {4: 4}
    write(tmp_path / "b.csv", "frame,x,y,w,h\n10,20,30,40,50")
    assert positions_by_frame(crop("a.mp4", "b.csv", "last")) == {10: 9}


def test_each_camera_has_its_boxes_and_each_recording_its_tracks(tmp_path, crop):
    write_frames(tmp_path / "site/door/img1", range(1, 5))
    write_mot(tmp_path / "site/door/tracks.txt", [1, 2])
    for day in "monday", "tuesday":
        write_video(tmp_path / f"site/gate/{day}/clip.mp4", 4)
        write_mot(tmp_path / f"site/gate/{day}/tracks.txt", [3])
    out = crop("site", "tracks.txt", "site/crops")
    labels = [(row["camera"], row["recording"], row["track"]) for row in manifest_rows(out)]
    assert labels == [("door", "door", "7")] * 2 + [
        ("gate", f"gate/{day}/clip", "7") for day in ("monday", "tuesday")
    ]
    assert len(set(load_dataset(DataConfig(path=str(out / "manifest.csv"))).train.tracks)) == 3
    before = contents(out)
    assert contents(crop("site", "tracks.txt", "site/crops")) == before


@pytest.mark.parametrize("form", ["yolo", "mot", "csv"])
def test_one_place_holds_the_boxes_of_several_videos(tmp_path, crop, form):
    frames = {"cam_1": 3, "cam_10": 6}
    for name, frame in frames.items():
        write_video(tmp_path / f"videos/{name}.MP4", 6, "mpeg4")
        write(tmp_path / f"yolo/{name}_{frame}.txt", f"{YOLO} 7\n")
        write_mot(tmp_path / f"mot/{name}.txt", [frame])
    rows = [f"C:\\films\\{name}.mp4,{frame},7,20,30,40,50" for name, frame in frames.items()]
    write(tmp_path / "csv", "\n".join(["video,frame,id,x,y,w,h", *rows]))
    out = crop("videos", form)
    assert positions_by_frame(out) == {3: 2, 6: 5}
    assert [(row["camera"], row["track"]) for row in manifest_rows(out)] == [
        (name, "7") for name in frames
    ]
    with pytest.raises(UserError, match="whether it is for cam_1 or cam_10"):
        crop("videos", write_mot(tmp_path / "tracks.txt", [1]), "other")


def test_photos_are_upright_keep_their_names_and_are_never_thinned(tmp_path, crop, capsys):
    write_frames(tmp_path / "photos/north", [1, 2], "IMG_{}.JPG")
    write(tmp_path / "photos/south/IMG_2.JPG", "damaged")
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(np.rot90(picture(9))).save(tmp_path / "photos/south/IMG_1.JPG", exif=exif)
    names = [f"{folder}/IMG_{n}.JPG" for folder in ("north", "south") for n in (1, 2, 3)]
    images = [
        {"id": n, "file_name": name, "width": 320, "height": 192} for n, name in enumerate(names)
    ]
    boxes = [{"image_id": n, "bbox": [40, 60, 80, 100], "name": f"={n}"} for n in range(6)]
    write(tmp_path / "coco.json", json.dumps({"images": images, "annotations": boxes}))
    for source, expected in ("photos", {"=0": 0, "=1": 1, "=3": 9}), ("photos/south", {"=3": 9}):
        out = crop(source, "coco.json", f"crops of {len(expected)}", every=None)
        rows = manifest_rows(out)
        assert {r["identity"]: position_of(Image.open(out / r["path"])) for r in rows} == expected
    said = capsys.readouterr().err
    assert "1 in an unreadable frame" in said and "not found: north/IMG_3.JPG" in said


@pytest.mark.parametrize(("names", "has_cameras"), [("aabb", False), ("abab", True)])
def test_folders_of_one_individual_each_are_no_cameras(tmp_path, crop, names, has_cameras):
    files = [f"{folder}/{number}.jpg" for folder in ("north", "south") for number in (1, 2)]
    for folder in "north", "south":
        write_frames(tmp_path / "photos" / folder, [1, 2], "{}.jpg")
    rows = [f"{file},{name},20,30,40,50" for file, name in zip(files, names, strict=True)]
    write(tmp_path / "list.csv", "\n".join(["path,identity,x,y,w,h", *rows]))
    images = load_dataset(DataConfig(path=str(crop("photos", "list.csv")), held_out=0)).train
    assert images.text("identity") == list(names)
    assert (images.cameras is not None) == has_cameras


def test_a_missing_or_damaged_frame_shifts_no_other(tmp_path, crop, capsys):
    frames = write_frames(tmp_path / "a", range(1, 9))
    (frames / "000003.jpg").unlink()
    (frames / "000005.jpg").write_bytes((frames / "000005.jpg").read_bytes()[:700])
    out = crop(frames, write_mot(tmp_path / "boxes.txt", range(1, 8)))
    assert positions_by_frame(out) == {frame: frame - 1 for frame in (1, 2, 4, 6, 7)}
    said = capsys.readouterr().err
    assert "Kept 5 of 7" in said and "1 in a missing frame" in said and "000005.jpg" in said
    with pytest.raises(UserError, match=r"ends at 000008\.jpg"):
        crop(frames, write_mot(tmp_path / "boxes.txt", range(1, 12)), "other")


@pytest.mark.parametrize("name", ["a.mp4", "fast.mp4", "a.mkv", "a.ts"])
def test_a_truncated_video_is_named(tmp_path, crop, name):
    noise = np.random.default_rng(0).integers(0, 256, (12, 96, 160, 3), np.uint8)
    muxing = {"movflags": "faststart"} if "fast" in name else {}
    video = write_video(tmp_path / name, noise, muxing=muxing)
    video.write_bytes(video.read_bytes()[: video.stat().st_size // 2])
    with pytest.raises(UserError, match=f"{name}.*cut short"):
        crop(video, write_mot(tmp_path / "boxes.txt", range(1, 13)))


def test_a_stopped_job_continues_to_the_same_files(tmp_path, crop, monkeypatch):
    given = write_video(tmp_path / "a.mp4", 30), write_mot(tmp_path / "b.txt", range(1, 31))
    whole, opened, open_frame = contents(crop(*given, "whole")), [], cutting.open_frame

    def stop_at_the_tenth(*arguments):
        opened.append(1)
        if len(opened) == 10:
            raise KeyboardInterrupt
        return open_frame(*arguments)

    monkeypatch.setattr(cutting, "open_frame", stop_at_the_tenth)
    with pytest.raises(KeyboardInterrupt):
        crop(*given, threads=1)
    write(tmp_path / "crops/a/.track7_000010.jpg", "half written")
    assert contents(crop(*given)) == whole and len(opened) == 31


def test_a_folder_takes_new_recordings_and_replaces_nothing_of_the_users(tmp_path, crop):
    for name in "ab":
        write_video(tmp_path / f"videos/{name}.mp4", 4)
        write_mot(tmp_path / f"tracks/{name}.txt", range(1, 5))
        out = crop("videos", "tracks")
    assert len(manifest_rows(out)) == 8
    with pytest.raises(UserError, match="other footage, boxes or options"):
        crop("videos", "tracks", every=2)
    write(out / "manifest.csv", (out / "manifest.csv").read_text().replace('"7"', '"8"'))
    before = contents(tmp_path)
    for folder, message in (
        ("crops", "edited"),
        ("tracks", "did not write"),
        ("tracks/a.txt", "Not a"),
    ):
        with pytest.raises(UserError, match=message):
            crop("videos", "tracks", folder)
    assert contents(tmp_path) == before


def test_frames_do_not_pile_up_behind_a_slow_disk(tmp_path, crop, monkeypatch):
    decoded, waiting = [], []
    read_frames, open_frame = cutting.read_frames, cutting.open_frame

    def counted(*arguments):
        for frame in read_frames(*arguments):
            decoded.append(1)
            yield frame

    def slow(*arguments):
        time.sleep(0.005)
        waiting.append(len(decoded) - len(waiting))
        return open_frame(*arguments)

    monkeypatch.setattr(cutting, "read_frames", counted)
    monkeypatch.setattr(cutting, "open_frame", slow)
    video = write_video(tmp_path / "a.mp4", 60)
    crop(video, write_mot(tmp_path / "b.txt", range(1, 61)), threads=2)
    assert len(waiting) == 60 and max(waiting) <= 5

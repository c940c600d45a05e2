import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.footage import MARK, position_of, write_video

from dist_reid.data.boxes import video
from dist_reid.data.boxes.frames import open_frame
from dist_reid.data.boxes.video import index_video, read_frames
from dist_reid.errors import UserError

COUNT = 60
X264 = "keyint=12:scenecut=0:bframes=3:b-adapt=0"
X265 = "keyint=12:scenecut=0:log-level=none:pools=none"
KINDS = {
    "closed.mp4": {"x264-params": X264},
    "open.mkv": {"x264-params": X264 + ":open-gop=1"},
    "refreshed.mp4": {"x264-params": "keyint=12:intra-refresh=1:bframes=0"},
    "hevc.mp4": {"codec": "libx265", "x265-params": X265},
    "refreshed.mkv": {"codec": "libx265", "x265-params": X265 + ":intra-refresh=1"},
    "turned.mov": {"rotation": 90},
    "stream.ts": {"x264-params": X264},
    "bare.h264": {"x264-params": X264},
    "old.avi": {"codec": "mpeg4", "bf": "2"},
    "stills.mov": {"codec": "mjpeg"},
}


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("videos")
    return {name: write_video(folder / name, COUNT, **options) for name, options in KINDS.items()}


@pytest.mark.parametrize("kind", KINDS)
@given(chosen=st.sets(st.integers(0, COUNT - 1), min_size=1), threads=st.integers(1, 3))
def test_any_frames_are_those_that_decoding_all_would_give(videos, kind, chosen, threads):
    index = index_video(videos[kind])
    assert (index.size, index.count) == ((160, 96), COUNT)
    frames = list(read_frames(videos[kind], index, np.array(sorted(chosen)), threads))
    assert sorted(position for position, _ in frames) == sorted(chosen)
    with av.open(videos[kind]) as container:
        every = [frame.to_ndarray() for frame in container.decode(video=0)]
    for position, frame in frames:
        np.testing.assert_array_equal(frame.to_ndarray(), every[position])
        assert position_of(open_frame(frame, index.size, kind).crop(MARK)) == position


@pytest.mark.parametrize("kind", ["closed.mp4", "open.mkv", "hevc.mp4"])
def test_an_indexed_video_is_read_in_one_pass(videos, kind):
    chosen = np.array([0, 11, 23, 47, 48, 59])
    found = video._decode_needed(videos[kind], index_video(videos[kind]), chosen, 2)
    assert [position for position, _ in found] == chosen.tolist()


@pytest.mark.parametrize(
    ("kind", "starts"), [("closed.mp4", 5), ("hevc.mp4", 5), ("refreshed.mp4", 1)]
)
def test_decoding_begins_only_at_whole_pictures(videos, kind, starts):
    assert len(index_video(videos[kind]).keyframes) == starts


def test_colours_follow_the_videos_own_matrix():
    frame = av.VideoFrame(64, 64, "yuv420p")
    for plane, value in zip(frame.planes, (63, 102, 240), strict=True):  # BT.709's red.
        plane.update(bytes([value]) * plane.buffer_size)
    frame.colorspace, frame.color_range = 1, 1
    red = open_frame(frame, (64, 64), "").getpixel((9, 9))[:3]
    np.testing.assert_allclose(red, (255, 0, 0), atol=3)


@pytest.mark.parametrize("contents", [b"", b"not a video" * 100])
def test_a_file_that_is_no_video_is_named(tmp_path, contents):
    (tmp_path / "a.mp4").write_bytes(contents)
    with pytest.raises(UserError, match=r"a\.mp4 as a video"):
        index_video(tmp_path / "a.mp4")


def test_tags_in_another_encoding_do_not_stop_it(tmp_path):
    file = write_video(tmp_path / "a.mp4", 3)
    assert b"VideoHandler" in file.read_bytes()
    file.write_bytes(file.read_bytes().replace(b"VideoHandler", "Vidéo caméra".encode("cp1252")))
    assert index_video(file).count == 3

import json
import math

import numpy as np
import pytest

from dist_reid.data.boxes.formats import read_boxes
from dist_reid.errors import UserError


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "boxes.txt").write_bytes(text.encode(encoding))
        return read_boxes(tmp_path / "boxes.txt")

    return read


@pytest.mark.parametrize(
    "text",
    [
        "3,7,20.5,30,40,50,0.5,-1,-1,-1\n",
        "\r\n3.0 7.0 20.5 30 40 50 0.5\r\n\r\n",
        "# by a tracker\n3;7;20,5;30;40;50;0,5;;\n;;;\n",
        '"3,7,20.5,30,40,50,0.5"\n',
        '"3","7","20.5","30","40","50","0.5"\n',
        '3;7;"20,5";30;40;50;"0,5"\n',
        "Gate, Monday\n\n3,7,20.5,30,40,50,0.5\n",
        "frame,id,bb_left,bb_top,bb_width,bb_height,conf\n3,7,20.5,30,40,50,0.5",
        "Gate\n\nFrame;Track ID;X;Y;W;H;Score\n3;7.0;20,5;30;40;50;0,5",
        "frame,track,width,height,xmin,ymin,xmax,ymax,score\n3,7,640,480,20.5,30,60.5,80,0.5",
        "frame,track,x_center,y_center,w,h,confidence\n3,7,40.5,55,40,50,.5",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_one_box_in_many_spellings(read, text, encoding):
    (box,) = read(text, encoding)
    assert box["corners"].tolist() == [20.5, 30, 60.5, 80] and not box["relative"]
    assert (box["frame"], box["track"], box["confidence"]) == (3, "7", 0.5)


@pytest.mark.parametrize(
    ("more", "track", "confidence"),
    [("", "", math.nan), (" 12", "12", math.nan), (" 1.0", "", 1), (" 0.5 12", "12", 0.5)],
)
def test_yolo_text_may_end_in_a_confidence_and_a_track(read, more, track, confidence):
    (box,) = read(f"2 0.5 0.25 0.5 0.5{more}\n")
    assert box["corners"].tolist() == [0.25, 0, 0.75, 0.5] and box["relative"]
    assert (box["track"], box["category"]) == (track, "2")
    np.testing.assert_equal(box["confidence"], confidence)


def test_the_ninth_value_is_visibility_only_in_ground_truth(read):
    assert read("1,1,9,9,40,50,1,1,0.25\n1,2,9,9,40,50,1,1,1")["hidden"].tolist() == [0.75, 0]
    assert np.isnan(read("1,1,9,9,40,50,0.9,0,0\n1,2,9,9,40,50,0.8,0,1")["hidden"]).all()


def test_coco_keeps_names_tracks_and_classes(read):
    annotation = {"image_id": 4, "bbox": [25, 0, 50, 25], "category_id": 1}
    data = {
        "images": [{"id": 4, "file_name": "a/b.jpg", "width": "100", "height": 50}],
        "categories": [{"id": 1, "name": "lion"}],
        "annotations": [
            annotation | {"name": "Asha", "score": None, "attributes": {"track_id": 0}},
            annotation | {"iscrowd": 1},
        ],
    }
    (box,) = read(json.dumps(data, indent=1))
    assert box["corners"].tolist() == [0.25, 0, 0.75, 0.5]
    assert box[["source", "track", "identity", "category"]].item() == (
        "a/b.jpg",
        "0",
        "Asha",
        "lion",
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,1,9,9,40,50\n\n2,1,9,x,40,50", "line 3"),
        ("1,1,9,9,40,50\n2,1,9,nan,40,50", "line 2"),
        ("1,1,9,9,40,50\n2,1,9", "line 2: MOT text"),
        (",1,9,9,40,50,1\n2,1,9,9,40,50,1", "7 values, and the first row has 6"),
        ("#DIV/0!,1,9,9,40,50\n2,1,9,9,40,50", "line 1"),
        ('1,1,"1,020",9,40,50', "line 1"),
        ("0 nan .5 .1 .2\n0 .5 .5 .1 .2", "line 1"),
        (
            '{"images": [{"id": 1}], "annotations": [{"image_id": 1, "bbox": [NaN, 1, 2, 3]}]}',
            "bbox",
        ),
        ("0 .1 .1 .2 .1 .2 .2 .1 .2", "Masks"),
        ('{"images": []}', "'annotations' is missing"),
        ("frame,x,y,w\n1,2,3,4", "no column named h"),
        ("frame,x,y,w,h\n1,2,3,,5", "line 2: w is ''"),
        ('frame,x,y,w,h\n1,"1,234",3,4,5', "x is '1,234'"),
        ("frame,x,y,w,h\n1.5,2,3,4,5", "frame is '1.5'"),
    ],
)
def test_mistakes_are_named(read, text, message):
    with pytest.raises(UserError, match=message):
        read(text)

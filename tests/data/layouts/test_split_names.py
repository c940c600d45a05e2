import pytest

from dist_reid.data.layouts.split_names import folder_splits, split_mentioned


@pytest.mark.parametrize(
    ("split", "names"),
    [
        ("train", "Train training_set TrainImages mask_train_v2 bounding_box_train cows-train"),
        ("test", "TEST testset test2 Test_Data bbox_test held-out eval market_test testimages"),
        ("query", "queries probe image_query test_query QuerySet"),
        ("gallery", "Gallery bounding_box_test image_test gallery_800"),
        ("val", "val valid validation_set"),
        ("trainval", "train_all trainval train-val"),
        ("extra test", "multi-query gt_bbox gt_query"),
        ("", "latest contest testa Valerie strain train_test_split images v2 0001"),
    ],
)
def test_the_fields_spellings(split, names):
    assert {split_mentioned(name) for name in names.split()} == {split}


@pytest.mark.parametrize(
    "splits",
    [
        {"a/train/x": "train", "a/test/x": "test", "b/deep/test": "test", "c": "outside"},
        {"day1": "", "day2": "", "day2/test": "test"},
        {"train": "train", "extra": "outside"},
        {"bus": "", "car": "", "train": ""},
        {"train_station": "", "airport": ""},
        {"my_test_data/a": "", "my_test_data/b": ""},
        {"train/Val": "train", "train/gallery": "val", "test": "test"},
        {"train_all": "train", "val/query": "query", "val/gallery": "gallery"},
        {"val/query": "val", "test/query": "query", "test/gallery": "gallery"},
    ],
)
def test_folders(splits):
    assert folder_splits([f"{folder}/1.jpg" for folder in splits]) == list(splits.values())


def test_a_camera_may_be_in_a_gallery():
    assert folder_splits(["east_gallery/1.jpg", "gate/1.jpg"], {"east_gallery"}) == ["", ""]

"""What the field calls its splits."""

_SPLIT_NAMES = {
    **dict.fromkeys(("train", "training", "bounding_box_train", "image_train"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
    **dict.fromkeys(("query", "probe", "image_query"), "query"),
    **dict.fromkeys(("gallery", "bounding_box_test", "image_test"), "gallery"),
}


def split_named(name: str) -> str:
    """The split that a folder or a manifest's cell names, or ""."""
    return _SPLIT_NAMES.get(name.lower(), "")

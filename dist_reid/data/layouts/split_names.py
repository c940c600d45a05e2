"""What the field calls its splits, and the split that each image's folders put it in."""

import re
from collections.abc import Collection, Sequence
from functools import lru_cache

SCORED = ("query", "gallery", "test")
# Images with these in place of a split are neither trained on nor scored.
UNUSED = {
    "extra test": "test data beside the queries and gallery",
    "repeat": "its folder repeats the training split",
    "outside": "outside the folders of the splits (move it into train to train on it)",
}

_WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "tests", "testing", "eval", "evaluation", "holdout"), "test"),
    **dict.fromkeys(("query", "queries", "querys", "probe", "probes"), "query"),
    **dict.fromkeys(("gallery", "galleries"), "gallery"),
}
_FILLERS = "sets?|data|dataset|split|images?|imgs?|crops?|bounding|b?box|mask|all|multi|gt|v"
_KNOWN = "|".join([*sorted(_WORDS, key=len, reverse=True), _FILLERS])


@lru_cache(4096)
def _words(name: str) -> tuple[str, ...]:
    """`TestSet`, `test-set2` and `testset` are all "test", "set"."""
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    words: list[str] = []
    for word in re.findall(r"[^\W\d_]+", re.sub(r"h[eo]ld[\W_]*out", "holdout", name)):
        joined = re.fullmatch(f"({_KNOWN})({_KNOWN})?({_KNOWN})?", word)
        words += filter(None, joined.groups()) if joined else [word]
    return tuple(words)


def split_named(name: str) -> str:
    """The split that a name stands for if it says nothing else, as `test_set` does; or ""."""
    plain = all(word in _WORDS or re.fullmatch(_FILLERS, word) for word in _words(name))
    return split_mentioned(name) if plain else ""


def split_mentioned(name: str) -> str:
    """The split that a name speaks of, as `cows_test` does; or ""."""
    words = _words(name)
    said = {_WORDS[word] for word in words if word in _WORDS}
    if {"train", "test"} <= said or {"query", "gallery"} <= said:
        return "" if "train" in said else "test"
    if words == ("gt", "bbox") or ("query" in said and {"multi", "gt"} & set(words)):
        return "extra test"
    if side := said & {"query", "gallery"}:
        return f"val {side.pop()}" if said & {"train", "val"} else side.pop()
    if said == {"test"} and words[:-1] in (("bounding", "box"), ("image",)):
        return "gallery"
    if "train" in said:
        return "trainval" if "val" in said or "all" in words else "train"
    return "test" if "test" in said else "val" if said else ""


def folder_splits(paths: Sequence[str], cameras: Collection[str] = ()) -> list[str]:
    """Each image's split, a key of UNUSED, or "" where its folders say nothing.

    Args:
        paths: Relative to the data's folder.
        cameras: Names that are known to be cameras', so that `east_gallery` is no split.
    """
    folders = [path.rpartition("/")[0] for path in paths]
    names = {folder: folder.split("/") for folder in set(folders)}
    shared = shared_depth(names)
    # A folder around everything, such as `my_test_data`, parts nothing from anything.
    telling = {
        folder: [
            name
            for depth, name in enumerate(parts)
            if split_named(name) or (depth >= shared and name not in cameras)
        ]
        for folder, parts in names.items()
    }
    splits = {folder: _split_of(parts) for folder, parts in telling.items()}
    plain = {_split_of(list(filter(split_named, parts))) for parts in telling.values()} - {""}
    found = set(splits.values()) - {""}
    unknown = {tuple(names[folder][: shared + 1]) for folder in names if not splits[folder]}
    if found in ({"train"}, {"val"}, {"trainval"}) and (len(unknown) > 1 or not plain):
        return [""] * len(paths)  # One such name among many: a lion called Val, a train station.

    meaning = {"trainval": "repeat" if "train" in found else "train"}
    for side in "query", "gallery":
        meaning[f"val {side}"] = "val" if found & set(SCORED) else side
    if found & {"train", "trainval"} or {"query", "gallery"} <= plain:
        meaning[""] = "outside"
    return [meaning.get(splits[folder], splits[folder]) for folder in folders]


def shared_depth(folders: Collection[str]) -> int:
    """How many levels of folders all of them have in common."""
    depth = 0
    for level in zip(*(folder.split("/") for folder in folders), strict=False):
        if len(set(level)) > 1:
            break
        depth += 1
    return depth


def _split_of(names: list[str]) -> str:
    """Of nested folders, any that says test decides. `train/Val` is somebody's name."""
    said = [split for name in names if (split := split_mentioned(name))]
    if "extra test" in said:
        return "extra test"
    if sides := [split for split in said if split.endswith(("query", "gallery"))]:
        under_other = said[0] in ("train", "trainval", "val")
        return f"val {sides[-1].split()[-1]}" if under_other else sides[-1]
    return "test" if "test" in said else said[0] if said else ""

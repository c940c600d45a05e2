"""The variants that the ablations train: changes of method, and harder cuts of the data."""

import csv
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dist_reid.config import DataConfig
from dist_reid.data.layouts import load_dataset
from dist_reid.files import atomic_write

BLIND = "data.use_cameras=false"
CLIP = "vit_base_patch16_clip_quickgelu_224.openai"
PLAIN = "market1501-cpu-plain"
CALIBRATED = ("calibration.layers=1", "calibration.k=4", "calibration.residual=1")
SHORT = "train.epochs=5"
CUTS = ("one camera", "small cameras", "local identities")


@dataclass(frozen=True)
class Variant:
    name: str
    settings: tuple[str, ...] = ()
    recipe: str = "market1501-cpu"
    cut: str | None = None
    warm: bool = False  # it starts from the model that DEFAULT ended with


DEFAULT = Variant("default")


GROUPS = {
    "headline": [
        DEFAULT,
        Variant("true labels", ("train.supervised=true",)),
        Variant("cameras hidden", (BLIND,)),
        *(
            Variant(f"CLIP at {rate}", (f"model.backbone={CLIP}", f"train.learning_rate={rate}"))
            for rate in ("2e-5", "5e-5")
        ),
        Variant("plain", recipe=PLAIN),
        Variant("plain, calibrated", CALIBRATED, PLAIN),
    ],
    "parts": [
        Variant("no whitening", ("model.whiten=false",)),
        Variant("no stripes", ("model.stripes=0",)),
        Variant("no shortcut", ("model.shortcut=false",)),
        Variant("no mirror", ("model.mirror=false",)),
        Variant("no shift of the mirror", ("model.mirror_shift=",)),
        Variant("no zoom or exposure", ("augmentation.zoom=0", "augmentation.exposure=0")),
        Variant("no frozen blocks", ("train.frozen=0",)),
        Variant("no stripe loss", ("losses.stripes=0",)),
        Variant("no adoption", ("clustering.adopt_outliers=false",)),
        Variant("full width", ("model.width=",)),
        Variant("mirrored labelling", ("clustering.mirror=true",)),
        Variant("four times the batch", ("train.batch_size=256", "train.steps_per_epoch=10")),
        Variant("no teacher", ("train.teacher_momentum=0",)),
        Variant("no camera penalty", ("clustering.camera_penalty=0",)),
        Variant("no standardisation", ("clustering.standardize=false",)),
        Variant("camera-aware Jaccard", ("clustering.camera_aware=true",)),
        Variant("no proxies", ("memory.proxy_weight=0",)),
        Variant("eps 0.5", ("clustering.eps=0.5",)),
        Variant("calibrated", CALIBRATED),
        Variant("warm start", (SHORT,), warm=True),
        Variant("warm start, calibrated", (SHORT, *CALIBRATED), warm=True),
    ],
    "calibration": [
        Variant(f"calibrated, {key} {value}", (*CALIBRATED, f"calibration.{key}={value}"))
        for key, values in {
            "k": (8, 16, 32, 64),
            "temperature": (0.05, 0.1, 0.5),
            "layers": (2, 3, 5),
        }.items()
        for value in values
    ],
    "cameras": [
        Variant(f"{cut}{suffix}", settings, cut=cut)
        for cut in CUTS
        for suffix, settings in [("", ()), (", hidden", (BLIND,))]
    ],
}


def recut(settings: DataConfig, cut: str, folder: Path) -> Path:
    """A manifest with the same test images, and training images whose cameras help less."""
    dataset = load_dataset(settings)
    identities, cameras = dataset.train.identities, dataset.train.cameras
    kept = np.ones(len(cameras), bool)
    if cut == "one camera":
        kept = cameras == np.bincount(cameras).argmax()
    elif cut == "small cameras":  # each camera falls at random into many of about four images
        pieces = np.random.default_rng(0).integers(np.bincount(cameras)[cameras] // 4 + 1)
        cameras = 1000 * (cameras + 1) + pieces
    else:  # four identities in five keep only the camera that saw them most
        usual = {one: np.bincount(cameras[identities == one]).argmax() for one in set(identities)}
        kept = (identities % 5 == 0) | (cameras == [usual[one] for one in identities])
    splits = {
        "train": (dataset.train.subset(kept), cameras[kept]),
        "query": (dataset.query, dataset.query.cameras),
        "gallery": (dataset.gallery, dataset.gallery.cameras),
    }
    path = folder / f"{cut.replace(' ', '-')}.csv"
    with atomic_write(path) as partial, partial.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["split", "path", "identity", "camera"])
        for split, (images, seen_by) in splits.items():
            rows = zip(images.files(), images.identities, seen_by, strict=True)
            writer.writerows((split, image.absolute(), *labels) for image, *labels in rows)
    return path

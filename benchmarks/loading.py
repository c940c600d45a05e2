"""From files to augmented batches: the cache and streaming, beside the usual Pillow pipeline."""

import time
from dataclasses import replace
from functools import partial

from benchmarks.inputs import market_folder
from benchmarks.measure import Case

IMAGES, BATCH = 2048, 64


def cases() -> list[Case]:
    return [
        Case(
            "loading",
            f"{IMAGES:,} Market-1501 images at {size[0]} x {size[1]}, {route}",
            partial(_ours, size, route == "cached"),
            {"Pillow and torchvision": partial(_pillow, size)},
        )
        for size, route in [
            ((256, 128), "cached"),
            ((256, 128), "streamed"),
            ((384, 192), "cached"),
        ]
    ]


def _images():
    from dist_reid.config import DataConfig
    from dist_reid.data.layouts import load_dataset

    return load_dataset(DataConfig(path=str(market_folder()))).train.subset(slice(IMAGES))


def _ours(size: tuple[int, int], cached: bool):
    import numpy as np
    import torch

    from dist_reid import load_config
    from dist_reid.allocator import keep_freed_memory
    from dist_reid.config import AugmentationConfig
    from dist_reid.data.augmentation import AugmentationParams, augment, draw_augmentation
    from dist_reid.data.store import open_store
    from dist_reid.models.start import starting_network

    store = open_store(_images(), size, cache_gb=8, skip_unreadable=False)
    store = store if cached else replace(store, pixels=None)
    rng, fill = np.random.default_rng(0), torch.full([3], 128, dtype=torch.uint8)
    tiny = ["model.input_size={}x{}".format(*size)]
    network = starting_network(load_config("demo", tiny), size)
    keep_freed_memory()  # as training does

    def load() -> None:
        for rows in rng.permutation(IMAGES).reshape(-1, BATCH):
            changes = map(
                torch.from_numpy, draw_augmentation(AugmentationConfig(), BATCH, size, rng)
            )
            network.normalize(
                augment(torch.from_numpy(store.take(rows)), AugmentationParams(*changes), fill)
            )

    return partial(_rate, load)


def _pillow(size: tuple[int, int]):
    from concurrent.futures import ThreadPoolExecutor

    import torch
    from PIL import Image
    from torchvision import transforms

    pipeline = transforms.Compose(
        [
            transforms.Resize(size, transforms.InterpolationMode.BICUBIC),
            transforms.RandomHorizontalFlip(),
            transforms.RandomCrop(size, padding=10),
            transforms.ToTensor(),
            transforms.Normalize([0.5] * 3, [0.5] * 3),
            transforms.RandomErasing(scale=(0.02, 0.4)),
        ]
    )
    files, workers = _images().files(), torch.get_num_threads()
    torch.set_num_threads(1)  # as in a DataLoader's workers

    def batch(start: int) -> None:
        chosen = files[start : start + BATCH]
        torch.stack([pipeline(Image.open(file).convert("RGB")) for file in chosen])

    def load() -> None:
        with ThreadPoolExecutor(workers) as pool:
            list(pool.map(batch, range(0, IMAGES, BATCH)))

    return partial(_rate, load)


def _rate(load) -> dict[str, float]:
    started = time.perf_counter()
    load()
    return {"images/s": IMAGES / (time.perf_counter() - started)}

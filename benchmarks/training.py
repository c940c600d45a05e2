"""A training step with everything in it, beside a bare timm loop on images that are ready."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.measure import Case

IMAGES, CLUSTERS = 2048, 512
_held = ExitStack()  # for as long as the contender's process lives


def cases() -> list[Case]:
    shapes = [
        ("vit_small_patch16_224", (256, 128), 32, 4, "cpu"),
        ("vit_small_patch16_224", (128, 64), 64, 6, "cpu"),
        ("vit_small_patch16_224", (256, 128), 256, 100, "cuda"),
        ("vit_base_patch16_224", (384, 128), 64, 50, "cuda"),
    ]
    return [
        Case(
            "training",
            f"{shape[3]} steps of {shape[2]} images, {shape[0]} at {shape[1][0]} x {shape[1][1]}",
            partial(training_steps, *shape),
            {
                "bare timm, bf16": partial(_bare_timm, *shape, "bfloat16"),
                **(
                    {"bare timm, fp32": partial(_bare_timm, *shape, "float32")}
                    if shape[4] == "cpu"
                    else {}
                ),
            },
            device=shape[4],
        )
        for shape in shapes
    ]


def generated_images(count: int, size: tuple[int, int]):
    """A store of noise, as if decoded from files."""
    import numpy as np

    from dist_reid.data.sets import ImageSet
    from dist_reid.data.store import ImageStore
    from dist_reid.labelling.known import Known
    from dist_reid.training.inputs import TrainingImages

    pixels = np.random.default_rng(0).integers(256, size=(count, *size, 3), dtype=np.uint8)
    store = ImageStore(ImageSet(Path(), ("",) * count), size, (), "", pixels)
    return TrainingImages(store, Known())


def training_steps(backbone: str, size: tuple[int, int], batch: int, steps: int, device: str):
    """The paper's recipe: loading, augmentation, stochastic depth, DeepSpeed and the memory."""
    import numpy as np
    import torch

    from dist_reid import load_config
    from dist_reid.launch.local import Task
    from dist_reid.models.start import starting_network
    from dist_reid.training.batches import epoch_batches
    from dist_reid.training.plan import Plan
    from dist_reid.training.targets import restore_targets, starting_state
    from dist_reid.training.trainer import Trainer

    model = {"backbone": backbone, "weights": "random", "input_size": size}
    train = {"precision": "bf16", "compile": device == "cuda"}
    config = load_config("market1501", {"model": model, "train": train})
    folder = Path(_held.enter_context(TemporaryDirectory()))
    world = _held.enter_context(Task(print, (), device, 1, folder, False).join(0))
    plan = Plan(50, steps, batch)
    trainer = Trainer(starting_network(config, size), config, plan, world, None, {"cluster": 1})
    images, labels = generated_images(IMAGES, size), np.arange(IMAGES) % CLUSTERS
    features = torch.randn(IMAGES, trainer.network.full_width)
    targets = restore_targets(starting_state(labels, features, None), config.memory, world)

    def epoch(skipped: int) -> float:
        arguments = (images, labels, trainer.network, config, plan, world)
        for step, one in enumerate(epoch_batches(*arguments, epoch=1, first_step=skipped)):
            loss = trainer.step(one, targets, step)[0]
        return loss.item()

    return warmed(epoch, steps, batch)


def _bare_timm(
    backbone: str, size: tuple[int, int], batch: int, steps: int, device: str, dtype: str
):
    import timm
    import torch

    model = timm.create_model(backbone, img_size=size, num_classes=CLUSTERS, drop_path_rate=0.3)
    model.to(device)
    optimizer = torch.optim.SGD(model.parameters(), 3.5e-4, momentum=0.9, weight_decay=5e-4)
    images = torch.randn(batch, 3, *size, device=device)
    labels = torch.randint(CLUSTERS, (batch,), device=device)

    def epoch(skipped: int) -> float:
        for _ in range(skipped, steps):
            with torch.autocast(device, torch.bfloat16, enabled=dtype == "bfloat16"):
                loss = torch.nn.functional.cross_entropy(model(images), labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        return loss.item()

    return warmed(epoch, steps, batch)


def warmed(epoch: Callable[[int], float], steps: int, batch: int):
    epoch(steps - 2)

    def work() -> dict[str, float]:
        started = time.perf_counter()
        epoch(0)
        seconds = time.perf_counter() - started
        return {"images/s": steps * batch / seconds, "ms/step": 1000 * seconds / steps}

    return work

"""`dist-reid embed` in bf16, from JPEG files to an .npz file, beside a plain fp32 timm loop.

Both load the same seeded ViT-S/16 from a file. Its weights are random, which changes no time.
"""

import atexit
import shutil
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.measure import Case

BACKBONE = "vit_small_patch16_224"
HEIGHT, WIDTH = 256, 128
PEER_BATCH = 16  # on a CPU, larger ones are slower


def cases() -> list[Case]:
    return [
        Case(
            "Embedding",
            f"generated {count:,} JPEG crops, ViT-S/16 at {HEIGHT} x {WIDTH}",
            partial(_ours, count),
            {"timm fp32 and Pillow": partial(_plain_loop, count)},
            size,
        )
        for count, size in [(64, "small"), (512, "usual")]
    ]


def _prepare(count: int) -> Path:
    """A folder with the model, and images of Market-1501's size."""
    import torch

    from dist_reid.models.network import Network
    from dist_reid.models.spec import ModelSpec
    from dist_reid.models.storage import save_model

    folder = Path(tempfile.mkdtemp())
    atexit.register(shutil.rmtree, folder)
    torch.manual_seed(0)
    half = (0.5, 0.5, 0.5)
    spec = ModelSpec(backbone=BACKBONE, input_size=(HEIGHT, WIDTH), mean=half, std=half)
    save_model(Network(spec), folder / "model.safetensors")
    random = np.random.default_rng(0)
    for number in range(count):
        blotches = Image.fromarray(random.integers(0, 256, (16, 8, 3), np.uint8))
        blotches.resize((64, 128)).save(folder / f"{number:06}.jpg")
    return folder


def _figures(out: Path) -> dict[str, float]:
    """A figure that shows that both computed the same."""
    with np.load(out) as arrays:
        rows = arrays["embeddings"]
    return {"mean cosine to the first": float((rows @ rows[0]).mean())}


def _ours(count: int) -> Callable[[], dict[str, float]]:
    import torch

    from dist_reid.commands.embed import run_embed
    from dist_reid.data.images import read_images
    from dist_reid.distributed.world import World

    folder = _prepare(count)
    read_images([folder / "000000.jpg"], (HEIGHT, WIDTH))  # loads the compiled resize

    def work() -> dict[str, float]:
        world = World.alone(torch.device("cpu"))
        run_embed(folder, folder, folder / "out.npz", ["train.precision=bf16"], world)
        return _figures(folder / "out.npz")

    return work


def _plain_loop(count: int) -> Callable[[], dict[str, float]]:
    import timm
    import torch
    from safetensors.torch import load_file
    from torchvision import transforms

    folder = _prepare(count)
    resize = transforms.Resize((HEIGHT, WIDTH), transforms.InterpolationMode.BICUBIC)
    transform = transforms.Compose([resize, transforms.ToTensor(), transforms.Normalize(0.5, 0.5)])

    @torch.inference_mode()
    def work() -> dict[str, float]:
        model = timm.create_model(BACKBONE, img_size=(HEIGHT, WIDTH), num_classes=0).eval()
        weights = load_file(folder / "model.safetensors")
        model.load_state_dict({key: weights[f"backbone.model.{key}"] for key in model.state_dict()})
        files, rows = sorted(folder.glob("*.jpg")), []
        for start in range(0, len(files), PEER_BATCH):
            images = [Image.open(file).convert("RGB") for file in files[start : start + PEER_BATCH]]
            rows.append(
                torch.nn.functional.normalize(model(torch.stack([*map(transform, images)])))
            )
        np.savez(folder / "out.npz", embeddings=torch.cat(rows), paths=[f.name for f in files])
        return _figures(folder / "out.npz")

    return work

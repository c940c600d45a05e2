"""Small networks with seeded weights."""

import torch

from dist_reid.models.network import Network
from dist_reid.models.spec import ModelSpec
from dist_reid.models.storage import save_model

VIT = {
    "backbone": "vit_tiny_patch16_224",
    "options": {"embed_dim": 64, "depth": 2, "num_heads": 1},
    "input_size": (64, 32),
    "mean": (0.485, 0.456, 0.406),
    "std": (0.229, 0.224, 0.225),
}
RESNET = {"backbone": "resnet18", "options": {}}


def tiny_network(seed=0, **changes):
    """Its norms' statistics are not the initial ones, so that losing them shows."""
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(seed)
        network = Network(ModelSpec(**VIT | changes))
        network(255 * torch.rand(4, 3, *network.spec.input_size))
    return network.eval()


def tiny_model_file(path, seed=0, **changes):
    save_model(tiny_network(seed, **changes), path)
    return path

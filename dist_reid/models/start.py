"""The network that a run starts from: timm's weights, random ones, or a file's."""

from typing import Any

import timm
import torch

from dist_reid.config import HUB, Config
from dist_reid.errors import UserError
from dist_reid.models.backbones.base import cannot_load
from dist_reid.models.network import Network
from dist_reid.models.spec import ModelSpec
from dist_reid.models.storage import load_model

_HEAD = {"stripes", "shortcut", "mirror", "whiten"}


def starting_network(config: Config, input_size: tuple[int, int]) -> Network:
    settings = config.model
    if settings.weights is None:
        raise UserError(
            f"The recipe {config.name} starts from weights that you supply. Add "
            "model.weights=FILE, or model.weights=pretrained for timm's, or model.weights=random."
        )
    chosen = settings.model_dump(include={*_HEAD, "mirror_shift"})
    chosen |= {"input_size": input_size, "same_object": None}
    chosen |= {key: x for key in ("mean", "std") if (x := getattr(settings, key)) != "auto"}
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(config.seed)
        if settings.weights in ("pretrained", "random"):
            name, options, source = _look_up(settings.backbone)
            own = {"backbone": name, "options": options | settings.options}
            spec = ModelSpec(**own | {"mean": source["mean"], "std": source["std"]} | chosen)
            return Network(spec, source if settings.weights == "pretrained" else None)
        loaded = load_model(settings.weights, input_size=input_size)
        same_head = all(getattr(loaded.spec, key) == chosen[key] for key in _HEAD)
        chosen["width"] = loaded.spec.width if same_head else None
        if same_head and config.train.epochs == 0:  # Its embeddings must stay as they are.
            del chosen["mirror_shift"]
        network = Network(loaded.spec.model_copy(update=chosen))
        network.backbone.load_state_dict(loaded.backbone.state_dict())
        if same_head:
            network.load_state_dict(loaded.state_dict())
        elif network.full_width == loaded.full_width:
            network.neck.load_state_dict(loaded.neck.state_dict())
        return network


def _look_up(name: str) -> tuple[str, dict[str, Any], dict[str, Any]]:
    """A backbone's architecture and options, and its weights' place and normalisation."""
    options: dict[str, Any] = {}
    try:
        if name.startswith((HUB, "hf_hub:")):
            source, name, options = timm.models.load_model_config_from_hf(name[len(HUB) :])
        else:
            source = (timm.get_pretrained_cfg(name) or timm.models.PretrainedCfg()).to_dict()
    except Exception as error:  # timm and the model hub have no common error type
        raise cannot_load(name, error, downloading=name.startswith(HUB)) from error
    if source.get("tag") == "openai" and "clip" in name:
        source["hf_hub_filename"] = "open_clip_model.safetensors"  # the copy that is no pickle
    defaults = timm.models.PretrainedCfg()
    options.pop("img_size", None)
    return name, options, {"mean": defaults.mean, "std": defaults.std} | source

"""Re-identification models from unlabelled crops."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dist_reid.algorithms.calibration import calibrate as calibrate
    from dist_reid.algorithms.clustering import cluster as cluster
    from dist_reid.algorithms.memory import ClusterMemory as ClusterMemory
    from dist_reid.algorithms.neighbors import nearest_neighbors as nearest_neighbors
    from dist_reid.algorithms.ranking.metrics import rank_metrics as rank_metrics
    from dist_reid.api import fit as fit
    from dist_reid.errors import UserError as UserError
    from dist_reid.inference.encoder import Encoder as Encoder
    from dist_reid.labelling.arrays import pseudo_label as pseudo_label
    from dist_reid.recipes import load_config as load_config
    from dist_reid.training.losses import LossInput as LossInput
    from dist_reid.training.losses import register_loss as register_loss
    from dist_reid.xqda.lomo import lomo as lomo
    from dist_reid.xqda.metric import XQDA as XQDA

# Loaded on first use, so that `--help` and XQDA never wait for torch.
_MODULES = {
    "ClusterMemory": "algorithms.memory",
    "Encoder": "inference.encoder",
    "LossInput": "training.losses",
    "UserError": "errors",
    "XQDA": "xqda.metric",
    "calibrate": "algorithms.calibration",
    "cluster": "algorithms.clustering",
    "fit": "api",
    "load_config": "recipes",
    "lomo": "xqda.lomo",
    "nearest_neighbors": "algorithms.neighbors",
    "pseudo_label": "labelling.arrays",
    "register_loss": "training.losses",
    "rank_metrics": "algorithms.ranking.metrics",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__

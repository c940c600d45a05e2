"""Absolute paths: Ray's workers have another working folder, and so may whoever resumes a run."""

from pathlib import Path

from dist_reid.config import DEMO_DATA, HUB, Config
from dist_reid.plugins import located


def absolute(path: Path | str) -> Path | str:
    if str(path) == DEMO_DATA or str(path).startswith(HUB):
        return path
    return type(path)(Path(path).expanduser().absolute())


def absolute_settings(config: Config) -> dict[str, object]:
    """Those of its settings that name files."""
    paths = {"data.path": config.data.path, "data.answers": config.data.answers}
    if config.model.weights not in ("pretrained", "random"):
        paths["model.weights"] = config.model.weights
    settings: dict[str, object] = {key: absolute(path) for key, path in paths.items() if path}
    if config.plugins:
        settings["plugins"] = [located(plugin) for plugin in config.plugins]
    return settings

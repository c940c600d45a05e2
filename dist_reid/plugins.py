"""The user's own modules, which register losses and timm backbones."""

import sys
from collections.abc import Iterable
from functools import cache
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path

from dist_reid.errors import UserError


def located(plugin: str) -> str:
    """A file's absolute path, since ranks may have another working folder; or a module's name."""
    file = Path(plugin if plugin.endswith(".py") else f"{plugin}.py").expanduser()
    return str(file.absolute()) if plugin.endswith(".py") or file.is_file() else plugin


def import_plugins(plugins: Iterable[str]) -> None:
    """Call this with the user's own settings alone, never with those of a file that is opened."""
    for plugin in plugins:
        try:
            _import(located(plugin))
        except (ImportError, OSError) as error:
            raise UserError(
                f"Cannot import the plugin {plugin}: {error}. It must be a .py file or an"
                " installed module, on every node."
            ) from error


@cache
def _import(plugin: str) -> None:
    if not plugin.endswith(".py"):
        import_module(plugin)
        return
    spec = spec_from_file_location(f"dist_reid_plugin_{Path(plugin).stem}", plugin)
    assert spec and spec.loader
    # timm looks a model's module up by its name.
    sys.modules[spec.name] = module = module_from_spec(spec)
    spec.loader.exec_module(module)

"""Recipes: YAML files that extend one another, and KEY=VALUE overrides."""

from collections.abc import Iterable, Iterator, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from dist_reid.config import Config
from dist_reid.errors import UserError
from dist_reid.files import bundled

Overrides = Iterable[str] | Mapping[str, Any]
_EMPTY = ("", "~", "null", "none", "{}")
_MAPPINGS = ("model.options", "losses")  # Their keys are free.


def load_config(recipe: str | Path = "default", overrides: Overrides = ()) -> Config:
    """A bundled recipe or a YAML file, with "KEY=VALUE" strings or a mapping applied to it."""
    path = _find(str(recipe), Path.cwd())
    return _validate(_merge({"name": path.stem, **_read(path, ())}, _parse(overrides)))


def override(config: Config, overrides: Overrides) -> Config:
    return _validate(_merge(settings_of(config), _parse(overrides)))


def settings_of(config: Config) -> dict[str, Any]:
    """Every value by its dotted key."""
    return {key: value for key, value in _flatten(config.model_dump(mode="json")) if value != {}}


def to_yaml(config: Config) -> str:
    return yaml.safe_dump(config.model_dump(mode="json"), sort_keys=False, allow_unicode=True)


def recipe_names() -> list[str]:
    return sorted(path.stem for path in bundled("configs").glob("*.yaml"))


def describe_recipes() -> str:
    """Each bundled recipe's name, and the comment on its first line."""
    texts = {name: _find(name, Path()).read_text() for name in recipe_names()}
    return "".join(f"{name:18}{text.splitlines()[0][1:]}\n" for name, text in texts.items())


def _find(recipe: str, beside: Path) -> Path:
    if recipe in recipe_names():
        return bundled("configs") / f"{recipe}.yaml"
    path = beside / Path(recipe).expanduser()
    if not path.is_file():
        raise UserError(
            f"There is no recipe or file named {recipe}.{_suggestion(recipe, recipe_names())} "
            f"The bundled recipes are {', '.join(recipe_names())}."
        )
    return path.resolve()


class _TextLoader(yaml.BaseLoader):
    """Values stay text for pydantic to read: YAML would take 010 for 8, and `no` for False."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        mapping = super().construct_mapping(node, deep)
        keys = [key.value for key, _ in node.value]
        if repeated := [key for key in mapping if keys.count(key) > 1]:
            raise yaml.YAMLError(f"`{repeated[0]}` appears twice. Join the two.")
        return mapping


def _read(path: Path, extended_by: tuple[Path, ...]) -> dict[str, Any]:
    if path in extended_by:
        raise UserError(f"The recipe {path} extends itself. Remove one `extends`.")
    try:
        tree = yaml.load(path.read_bytes(), _TextLoader) or {}
    except (OSError, yaml.YAMLError) as error:
        raise UserError(f"Cannot read the recipe {path}: {' '.join(str(error).split())}") from None
    if not isinstance(tree, dict):
        raise UserError(f"The recipe {path} must hold `key: value` lines.")
    parent = tree.pop("extends", None)
    inherited = _read(_find(str(parent), path.parent), (*extended_by, path)) if parent else {}
    return _merge(inherited, dict(_flatten(tree)))


def _merge(settings: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """An empty `model.options` drops the earlier options, which suit one backbone alone."""
    emptied = tuple(changes.keys() & _MAPPINGS)
    settings = {key: value for key, value in settings.items() if not key.startswith(emptied)}
    if "model.input_size" in changes and "model.fit_shape" not in changes:
        settings["model.fit_shape"] = False  # A size that is asked for is meant.
    return settings | changes


def _is_empty(value: Any) -> bool:
    return str(value).lower() in _EMPTY


def _parse(overrides: Overrides) -> dict[str, Any]:
    if isinstance(overrides, Mapping):
        return dict(_flatten(overrides))
    settings = {}
    for text in [overrides] if isinstance(overrides, str) else overrides:
        key, equals, value = text.partition("=")
        if not equals:
            raise UserError(f"{text!r} is not a setting. Write KEY=VALUE, as in train.epochs=10.")
        settings[key.strip()] = value.strip()
    return settings


def _flatten(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in tree.items():
        if isinstance(value, Mapping) and value:
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", str(value) if isinstance(value, Path) else value


def _validate(settings: dict[str, Any]) -> Config:
    known = settings_of(Config())
    tree: dict[str, Any] = {}
    for key, value in settings.items():
        if key not in known and key.rpartition(".")[0] not in _MAPPINGS:
            if key in (*Config.model_fields, *_MAPPINGS):
                if _is_empty(value):
                    continue
                raise UserError(f"{key} is a group of settings. Set one, as in {key}.NAME=VALUE.")
            raise UserError(
                f"There is no setting {key}.{_nearest_key(key, known)} "
                "`dist-reid config default` lists them all."
            )
        *sections, name = key.split(".")
        branch = tree
        for section in sections:
            branch = branch.setdefault(section, {})
        branch[name] = None if _is_empty(value) else value
    try:
        return Config.model_validate(tree)
    except ValidationError as error:
        raise UserError(_explain(error, settings)) from None


def _explain(error: ValidationError, settings: dict[str, Any]) -> str:
    """The first wrong setting, with what each of its allowed forms asks."""
    places = [(".".join(map(str, fault["loc"])) + ".", fault["msg"]) for fault in error.errors()]
    key = next(key for key in settings if places[0][0].startswith(f"{key}."))
    demands = dict.fromkeys(message for place, message in places if place.startswith(f"{key}."))
    wanted = ", or ".join(demand.removeprefix("Input should be ") for demand in demands)
    return f"{key} cannot be {settings[key]!r}. Expected: {wanted}."


def _nearest_key(key: str, known: Iterable[str]) -> str:
    same_name = [other for other in known if other.split(".")[-1] == key.split(".")[-1].lower()]
    return f" Did you mean {' or '.join(same_name)}?" if same_name else _suggestion(key, known)


def _suggestion(word: str, known: Iterable[str]) -> str:
    return "".join(f" Did you mean {near}?" for near in get_close_matches(word, list(known), n=1))

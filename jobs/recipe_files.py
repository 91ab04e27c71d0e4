"""Reading a recipe: a bundled name or a YAML file, then KEY=VALUE overrides."""

import copy
import difflib
import json
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from pathlib import Path
from typing import Any, TypeVar, get_args

import yaml
from pydantic import BaseModel, ValidationError

from confsft import storage
from confsft.errors import UserError
from confsft.objectives import OBJECTIVES
from confsft.plugins import names_function
from confsft.problems import ProblemSource
from confsft.recipe import Recipe

BUNDLED = {path.stem: path for path in sorted((Path(__file__).parent / "recipes").glob("*.yaml"))}
DEFAULT = "quickstart"

_Settings = TypeVar("_Settings", bound=BaseModel)
# The sections that may be written as one value, and the keys that the value stands for.
_SHORT_FORMS = {
    "train": ["path"],
    "validation": ["path"],
    "calibration": ["path"],
    "family": ["name"],
    "rollout": ["min", "max"],
    "probe": ["min", "max"],
    "replicas": ["min", "max"],
}


def load_recipe(recipe: str = DEFAULT, overrides: Sequence[str] = ()) -> Recipe:
    files = _read(recipe, ())
    plain = _overridden(reduce(merged, (settings for settings, _ in files)), overrides)
    objective = str(plain.get("objective", Recipe.model_fields["objective"].default))
    layers = (layer for settings, when in files for layer in (settings, when.get(objective, {})))
    return validated(Recipe, reduce(merged, layers), overrides)


def split_arguments(arguments: Sequence[str]) -> tuple[str, list[str]]:
    """`[RECIPE] [KEY=VALUE ...]` as the recipe and its overrides."""
    if arguments and "=" not in arguments[0]:
        return arguments[0], list(arguments[1:])
    return DEFAULT, list(arguments)


def problem_source(text: str) -> ProblemSource:
    """A name, a path, or a mapping in YAML."""
    source = _value(text)
    return validated(ProblemSource, source if isinstance(source, dict) else {"path": text}, ())


def validated(
    schema: type[_Settings], settings: dict[str, Any], overrides: Sequence[str]
) -> _Settings:
    try:
        return schema.model_validate(_overridden(settings, overrides))
    except ValidationError as error:
        raise UserError("\n".join(_complaint(schema, each) for each in error.errors())) from None


def _overridden(settings: dict[str, Any], overrides: Sequence[str]) -> dict[str, Any]:
    settings = copy.deepcopy(settings)
    for override in overrides:
        key, equals, text = override.partition("=")
        if not (key and equals):
            raise UserError(f"{override!r} is not a setting. Write KEY=VALUE, such as rounds=2.")
        _assign(settings, key.split("."), _value(text))
    return settings


def _read(recipe: str, extending: tuple[str, ...]) -> list[tuple[dict[str, Any], dict[str, Any]]]:
    """Each file's settings and its `when`, from the first that is extended to this one."""
    location = BUNDLED.get(recipe, recipe)
    if recipe in extending:
        raise UserError(f"The recipe {recipe} extends itself. Remove one `extends`.")
    if not storage.exists(location):
        raise UserError(
            f"There is no recipe {recipe}. Give a YAML file or one of: {', '.join(BUNDLED)}."
        )
    try:
        settings = yaml.safe_load(storage.read_bytes(location))
    except (yaml.YAMLError, IsADirectoryError) as error:
        raise UserError(f"The recipe {recipe} is not a YAML file: {error}") from None
    if not isinstance(settings, dict):
        raise UserError(f"The recipe {recipe} must be a mapping of keys to values.")
    settings.pop("run", None)  # A run's own recipe.yaml is a recipe too.
    parent, when = settings.pop("extends", None), settings.pop("when", {})
    if not isinstance(when, dict) or not all(
        (name in OBJECTIVES or names_function(str(name))) and isinstance(changes, dict)
        for name, changes in when.items()
    ):
        raise UserError(
            f"In {recipe}, `when` must map objectives to the settings that they change."
        )
    return [*(_read(str(parent), (*extending, recipe)) if parent else []), (settings, when)]


def merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    both = {
        key: merged(base[key], value)
        for key, value in changes.items()
        if isinstance(value, dict) and isinstance(base.get(key), dict) and "path" not in value
    }
    return {**base, **changes, **both}


def _assign(settings: dict[str, Any], path: Sequence[str], value: Any) -> None:
    *sections, last = path
    for name in sections:
        section = settings.get(name)
        if not isinstance(section, dict):
            keys = _SHORT_FORMS.get(name, []) if section is not None else []
            settings[name] = dict.fromkeys(keys, section)
        settings = settings[name]
    settings[last] = value


def _value(text: str) -> Any:
    """Lists, mappings, numbers, true, false and null are read as such. All else is text."""
    try:
        return yaml.safe_load(text) if text.startswith(("[", "{")) else json.loads(text)
    except (yaml.YAMLError, ValueError):
        return text


def _complaint(schema: type[BaseModel], error: Mapping[str, Any]) -> str:
    key = ".".join(map(str, error["loc"]))
    if error["type"] == "extra_forbidden":
        known = list(_keys(schema))
        moved = [name for name in known if name.endswith(f".{error['loc'][-1]}")]
        close = moved or difflib.get_close_matches(key, known, n=1)
        advice = (
            f"Did you mean {' or '.join(close)}?"
            if close
            else f"Choose from: {', '.join(schema.model_fields)}."
        )
        return f"There is no setting {key}. {advice}"
    if error["type"] == "missing":
        return f"{key} is not set. Add it to the recipe, or pass {key}=VALUE."
    message = error["msg"].removeprefix("Value error, ")
    return f"{key}: {message} (it is {error['input']!r})." if key else f"{message}."


def _keys(schema: type[BaseModel], prefix: str = "") -> Iterator[str]:
    for name, field in schema.model_fields.items():
        yield prefix + name
        for kind in (field.annotation, *get_args(field.annotation)):
            if isinstance(kind, type) and issubclass(kind, BaseModel):
                yield from _keys(kind, f"{prefix}{name}.")

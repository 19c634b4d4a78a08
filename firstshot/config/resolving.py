"""The defaults, then the preset, then installed systems and the config file with its own, then `--set`."""

import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from importlib import metadata
from pathlib import Path
from typing import Any

from firstshot.common.backends.fusion import Ensemble
from firstshot.common.errors import UsageError, require_known
from firstshot.common.storage.yaml_files import read_mapping
from firstshot.config.catalogue import Change, Config, blaming, block, checked_weights, parse_change, targets_and_values
from firstshot.config.features import FeatureFunction, function_recipe
from firstshot.config.own_code import OwnCode
from firstshot.config.recipe import MethodRecipe, Recipe, as_method, backend_name, backend_named, recipes_of
from firstshot.config.stored import stored_recipe
from firstshot.systems.registry import ENSEMBLES, METHODS

PRESETS = ("paper", "fast", "tiny")
SET_OPTION = "--set"

# As `--set` takes them, or as {"ae.epochs": 20}, or as {"ae": {"epochs": 20}}.
Assignments = Sequence[str] | Mapping[str, Any]

logger = logging.getLogger(__name__)

ENTRY_POINTS = "firstshot.systems"
FORMS = ("from", "features", "method", "scores")


def resolve_config(preset: str, file: Path | None = None, assignments: Assignments = ()) -> Config:
    """Systems that share a training share their settings, under any of their names.

    >>> resolve_config("fast", None, {"ae_mse.epochs": 20}).recipes["ae_mahala"].settings.epochs
    20
    """
    require_known("preset", [preset], PRESETS)
    recipes = {name: recipe for method in METHODS for name, recipe in recipes_of(method, preset).items()}
    config = Config(recipes, dict(ENSEMBLES))
    add_plugins(config, preset)

    content, folder = (read_mapping(file), file.parent) if file else ({}, Path())
    with blaming(file):
        systems = block("systems", content.pop("systems", None))
        ensembles = block("ensembles", content.pop("ensembles", None))
        pending = {str(file): [each._replace(folder=folder) for each in _changes_in(content)]}
    with blaming(SET_OPTION):
        pending[SET_OPTION] = _changes_in(assignments)

    # A system's own settings come before the systems that are made from it, which so inherit them.
    _apply(pending, config, [*config.families, *config.recipes])
    for name, fields in systems.items():
        with blaming(file):
            add_system(config, name, fields, folder, preset)
        _apply(pending, config, [name, *config.family_of(name)])
    for name, members in ensembles.items():
        with blaming(file):
            add_ensemble(config, name, members)
    _apply(pending, config, [change.name for changes in pending.values() for change in changes])
    return config


def _changes_in(assignments: Assignments) -> list[Change]:
    return [parse_change(target, value) for target, value in targets_and_values(assignments)]


def _apply(pending: dict[str, list[Change]], config: Config, names: Collection[str]) -> None:
    """Use up the changes to `names`, from each origin in turn."""
    for origin, changes in pending.items():
        given: dict[tuple[str, str], Any] = {}
        with blaming(origin):
            for change in (each for each in changes if each.name in names):
                config.apply(change)
                family = " and ".join(config.family_of(change.name))
                is_single = family and not isinstance(change.value, Mapping)
                if is_single and given.setdefault((family, change.key), change.value) != change.value:
                    raise UsageError(f"{change.key} has two values for {family}. Give it once.")
        pending[origin] = [each for each in changes if each.name not in names]


def add_plugins(config: Config, preset: str) -> None:
    """One broken package must not stop every command, so it is named and passed over."""
    for entry in metadata.entry_points(group=ENTRY_POINTS):
        try:
            method = as_method(entry.load(), entry.value)
            for name in dict.fromkeys([method.name, *method.systems]):
                config.require_new(name, "a system")
            config.recipes |= recipes_of(method, preset)
        except Exception:
            logger.exception(
                "The installed system %s (%s) is left out. Repair or uninstall it.", entry.name, entry.value
            )


def add_system(config: Config, name: str, fields: object, folder: Path, preset: str) -> None:
    """The keys that say what the system is are used up here. The others are its settings."""
    config.require_new(name, "a system")
    settings = dict(fields) if isinstance(fields, Mapping) else {}
    forms = [form for form in FORMS if form in settings]
    source = settings.pop(forms[0]) if len(forms) == 1 else None
    if not isinstance(source, str):
        raise UsageError(f"The system '{name}' needs exactly one of {', '.join(FORMS)}, with a name or a path.")
    if forms == ["from"]:
        require_known("system", [source], config.recipes)
        recipes = {name: replace(config.recipes[source], summary=f"A variant of {source}")}
    elif forms == ["features"]:
        recipes = {name: features_recipe(config, source, settings.pop("backend", None), folder)}
    elif forms == ["method"]:
        code = OwnCode.parse(source, folder)
        method = as_method(code.load(), f"{code.attribute} in {code.path}")
        first, *others = recipes_of(method, preset, MethodRecipe, source=code).values()
        recipes = {name: first} | {f"{name}_{recipe.output}": recipe for recipe in others}
    else:
        recipes = {name: stored_recipe(folder / Path(source).expanduser(), "Scores from elsewhere", None)}
    for each, recipe in recipes.items():
        recipe = replace(recipe, family=name)
        for key, value in settings.items():
            recipe = recipe.changed(name, key, value, folder)
        config.recipes[each] = recipe


def features_recipe(config: Config, source: str | FeatureFunction, chosen: object, folder: Path) -> Recipe:
    """`source` is a function, `file.py:function`, a system's name, or a folder of embeddings."""
    backend = backend_named(chosen, folder)
    if callable(source):
        return function_recipe(source, backend)
    if source in config.recipes:
        if any((folder / source).glob("*/train.npz")):
            raise UsageError(f"'{source}' is a system and a folder of embeddings. Write ./{source}, or rename it.")
        return config.recipes[source].with_backend(backend, source)
    if source in config.ensembles:
        raise UsageError(f"{source} is an ensemble, which has no features. Name one of its members.")
    if ".py:" in source or source.endswith(".py"):
        return function_recipe(OwnCode.parse(source, folder), backend)
    return stored_recipe(folder / Path(source).expanduser(), f"{backend_name(backend)} on stored embeddings", backend)


def add_ensemble(config: Config, name: str, members: Any) -> None:
    """From a list of systems, from their weights, or from `weights` and `tuned_on` as `firstshot weigh` prints them."""
    config.require_new(name, "an ensemble")
    tuned_on: Any = []
    if isinstance(members, dict) and isinstance(members.get("weights"), dict | list):
        require_known(f"key of {name}", members, ["weights", "tuned_on"])
        members, tuned_on = members["weights"], members.get("tuned_on", [])
    if _is_list_of_names(members):
        members = dict.fromkeys(members, 1)
    if not members or not isinstance(members, dict):
        raise UsageError(f"The ensemble '{name}' needs a list of different systems, or `system: weight` lines.")
    if not _is_list_of_names(tuned_on):
        raise UsageError(f"{name}.tuned_on must be a list, as `firstshot weigh` prints it.")
    require_known("system", members, config.names)
    summary = f"An ensemble of {', '.join(members)}"
    config.ensembles[name] = Ensemble(summary, checked_weights(name, members), tuple(tuned_on))


def _is_list_of_names(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(each, str) for each in value) and len(set(value)) == len(value)

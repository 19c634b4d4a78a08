"""`--sweep`: a named variant of a system for each combination of some settings' values."""

import csv
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import product, starmap
from math import prod
from typing import Any

from firstshot.common.backends.fusion import Ensemble
from firstshot.common.errors import UsageError
from firstshot.config.catalogue import Config, blaming, parse_change, reweighted, targets_and_values
from firstshot.config.recipe import BACKEND, Recipe

MAX_VARIANTS = 500
MAX_NAME = 100
_ZERO = re.compile(r"0+(\.0*)?")

# As `--sweep` takes them, or as {"multiview.neighbours": [2, 3, 5]}, or as {"multiview": {"neighbours": [2, 3, 5]}}.
Sweeps = Sequence[str] | Mapping[str, Any]
Grid = dict[str, list[Any]]  # the values of each target, such as multiview.neighbours


def add_variants(config: Config, sweeps: Sweeps, wanted: Collection[str] = ()) -> list[str]:
    """Return the variants' names. Of systems that share their settings, the `wanted` ones are varied, or else all.

    An ensemble that is wanted or swept varies with its members.

    >>> from firstshot.config import resolve_config
    >>> add_variants(resolve_config("fast"), ["multiview.neighbours=2,5"])
    ['multiview-neighbours-2', 'multiview-neighbours-5']
    """
    with blaming("--sweep"):
        grids = _grids_by_system(config, _parsed(sweeps), wanted)
        if sum(prod(map(len, grid.values())) for grid in grids.values()) > MAX_VARIANTS:
            raise UsageError(f"That makes more than {MAX_VARIANTS} variants. Give fewer values.")
        names: dict[tuple[str, ...], str] = {}  # by the system and its values

        def variant_of(system: str, values: Mapping[str, Any]) -> str:
            return names.get((system, *(str(values[target]) for target in grids.get(system, ()))), system)

        for system in filter(grids.__contains__, config.names):  # so members come before their ensembles
            for combination in product(*grids[system].values()):
                values = dict(zip(grids[system], combination, strict=True))
                name = names[system, *map(str, combination)] = _new_name(config, system, values)
                if system in config.recipes:
                    config.recipes[name] = _varied_recipe(config.recipes[system], values)
                else:
                    ensemble = _varied_ensemble(system, config.ensembles[system], values)
                    weights = {variant_of(member, values): weight for member, weight in ensemble.weights.items()}
                    config.ensembles[name] = replace(ensemble, weights=weights)
        return [name for system in grids for key, name in names.items() if key[0] == system]


def _parsed(sweeps: Sweeps) -> Grid:
    grid: Grid = {}
    for target, given in targets_and_values(sweeps):
        if isinstance(given, str):  # read as a CSV row, so that a value with commas in it can stand in quotes
            given = next(csv.reader([given.replace("\n", " ")], skipinitialspace=True))
        values = list(given) if isinstance(given, Iterable) and not isinstance(given, Mapping) else []
        if not values or len(set(map(str, values))) < len(values):
            raise UsageError(f"{target} needs a list of different values, as in multiview.neighbours=2,3,5.")
        if target in grid:
            raise UsageError(f"{target} is given twice. List all its values once.")
        grid[target] = values
    return grid


def _grids_by_system(config: Config, whole: Grid, wanted: Collection[str]) -> dict[str, Grid]:
    owners = {target: parse_change(target, None).name for target in whole}
    swept_ensembles = [name for name in owners.values() if name in config.ensembles]
    in_use = config.with_members([*wanted, *swept_ensembles])
    grids: dict[str, Grid] = {}
    for target, name in owners.items():
        config.require_adjustable(name)
        family = config.family_of(name) or [name]
        for system in [each for each in family if each in in_use] or family:
            grids.setdefault(system, {})[target] = whole[target]
    for name, ensemble in config.ensembles.items():
        for member in ensemble.weights:
            if name in in_use and member in grids:
                grids.setdefault(name, {}).update(grids[member])
    return grids


def _varied_recipe(recipe: Recipe, values: Mapping[str, Any]) -> Recipe:
    recipe = replace(recipe, swept={target: str(value) for target, value in values.items()})
    # The back end comes first, since it decides which settings there are.
    for change in sorted(starmap(parse_change, values.items()), key=lambda each: each.key != BACKEND):
        recipe = recipe.changed(*change)
    return recipe


def _varied_ensemble(system: str, ensemble: Ensemble, values: Mapping[str, Any]) -> Ensemble:
    """A weight of 0 leaves the member out."""
    for change in (each for each in starmap(parse_change, values.items()) if each.name == system):
        if change.key in ensemble.weights and _ZERO.fullmatch(str(change.value)):
            others = {member: weight for member, weight in ensemble.weights.items() if member != change.key}
            ensemble = replace(ensemble, weights=others)
        else:
            ensemble = reweighted(ensemble, change)
    if not ensemble.weights:
        raise UsageError(f"One variant gives all members of {system} the weight 0. Keep one of them above it.")
    return replace(ensemble, swept={target: str(value) for target, value in values.items()})


def _new_name(config: Config, system: str, values: Mapping[str, Any]) -> str:
    """An ensemble's name also says which member a setting is of."""
    prefix = r"^[^.]*\." if system in config.recipes else f"^{re.escape(system)}\\."
    words = [f"{re.sub(prefix, '', target)}-{value}" for target, value in values.items()]
    name = re.sub(r"[^A-Za-z0-9_.-]+", "_", "-".join([system, *words]))[:MAX_NAME].rstrip(".")
    while name.lower() in map(str.lower, config.names):
        name += "_"
    return name

"""The systems and ensembles by name, and changes to their settings."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import Field, TypeAdapter, ValidationError

from firstshot.common.backends.fusion import Ensemble
from firstshot.common.errors import UsageError, require_known
from firstshot.common.storage.yaml_files import describe
from firstshot.config.own_settings import as_hook
from firstshot.config.recipe import Recipe

_WEIGHTS = TypeAdapter(dict[str, Annotated[float, Field(gt=0, le=1e9)]])
_FORM = "'{}' must have the form system.setting=value, such as ae.epochs=20."
# It becomes a folder's name, beside `submission` and `seed<N>`, and a key of the config file.
_NAME = re.compile(r"(?!(submission|systems|ensembles|seed\d+)$)[a-z0-9][a-z0-9_-]{0,63}", re.IGNORECASE)


class Change(NamedTuple):
    name: str  # of a system, a family of systems or an ensemble
    key: str
    value: Any
    folder: Path = Path()  # that the file of a user's code is relative to


@dataclass
class Config:
    recipes: dict[str, Recipe]
    ensembles: dict[str, Ensemble] = field(default_factory=dict)  # members come before the ensembles that hold them

    @property
    def names(self) -> list[str]:
        """All that can be run."""
        return [*self.recipes, *self.ensembles]

    @property
    def families(self) -> list[str]:
        return [recipe.family for recipe in self.recipes.values()]

    def family_of(self, name: str) -> list[str]:
        """The systems that share their settings with `name`, which may also be the family's own name."""
        family = self.recipes[name].family if name in self.recipes else name
        return [each for each, recipe in self.recipes.items() if recipe.family == family]

    def with_members(self, names: Iterable[str]) -> list[str]:
        """The names in their order, and then all that their ensembles hold."""
        systems = dict.fromkeys(names)
        for name, ensemble in reversed(self.ensembles.items()):
            if name in systems:
                systems |= dict.fromkeys(ensemble.weights)
        return list(systems)

    def require_adjustable(self, name: str) -> None:
        require_known("system", [name], [*self.families, *self.names])

    def require_new(self, name: str, kind: str) -> None:
        taken = {each.lower() for each in (*self.names, *self.families)}
        if name.lower() in taken or not _NAME.fullmatch(name):
            raise UsageError(f"'{name}' cannot name {kind}. Take a new name of letters, digits, '_' and '-'.")

    def apply(self, change: Change) -> None:
        name, key, value, folder = change
        value = value if isinstance(value, str) else as_hook(value, folder)  # once, so that a family still shares a fit
        self.require_adjustable(name)
        if name in self.ensembles:
            self.ensembles[name] = reweighted(self.ensembles[name], change)
        for each in self.family_of(name):
            self.recipes[each] = self.recipes[each].changed(name, key, value, folder)


def reweighted(ensemble: Ensemble, change: Change) -> Ensemble:
    require_known(f"{change.name} member", [change.key], ensemble.weights)
    if isinstance(change.value, Mapping):
        raise UsageError(f"{change.name}.{change.key} is a weight. For its settings, start with {change.key}.")
    return replace(ensemble, weights=checked_weights(change.name, {**ensemble.weights, change.key: change.value}))


def checked_weights(name: str, weights: Mapping[str, Any]) -> dict[str, float]:
    try:
        return _WEIGHTS.validate_python(weights)
    except ValidationError as error:
        raise UsageError(f"The weight of {name}.{describe(error)}.") from None


def parse_change(target: str, value: Any) -> Change:
    """From `system.key` or `system.key.entry`.

    >>> parse_change("thuee_nfcdee.groups.pump", "periodic")  # doctest: +ELLIPSIS
    Change(name='thuee_nfcdee', key='groups', value={'pump': 'periodic'}, folder=...)
    """
    name, *keys = target.strip().split(".", 2)
    if not keys:
        raise UsageError(_FORM.format(target))
    return Change(name, keys[0], {keys[1]: value} if keys[1:] else value)


def targets_and_values(given: object) -> list[tuple[str, Any]]:
    """From `system.key=value` texts, or from a mapping that is flat or nested.

    >>> targets_and_values(["ae.epochs = 20"]), targets_and_values({"ae": {"epochs": 20}, "ae.width": 8})
    ([('ae.epochs', '20')], [('ae.epochs', 20), ('ae.width', 8)])
    """
    if given is None:
        return []
    if not isinstance(given, Mapping):
        texts = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
        if wrong := [each for each in texts if not (isinstance(each, str) and "=" in each)]:
            raise UsageError(_FORM.format(wrong[0]))
        return [(target.strip(), value.strip()) for target, value in (str(each).split("=", 1) for each in texts)]
    pairs = []
    for name, value in given.items():
        if "." in str(name):
            pairs.append((str(name), value))
        else:
            pairs += [(f"{name}.{key}", each) for key, each in block(name, value).items()]
    return pairs


def block(name: str, values: object) -> Mapping[str, Any]:
    """What is indented below a key of the config file, which may be nothing."""
    if not (values is None or isinstance(values, Mapping)):
        raise UsageError(f"'{name}' must be a system's name, with indented `setting: value` lines below it.")
    return values or {}


def shared_fits(config: Config, names: Iterable[str]) -> list[dict[str, Recipe]]:
    """The recipes among `names`, with those that one fit serves together."""
    by_work: dict[str, dict[str, Recipe]] = {}
    for name in names:
        if recipe := config.recipes.get(name):
            by_work.setdefault(recipe.work, {})[name] = recipe
    return list(by_work.values())


@contextmanager
def blaming(origin: object) -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        raise UsageError(f"{origin}: {error}") from None

"""A model folder: `model.json` and one safetensors file. Nothing in it can make `load` import or run code."""

import json
import logging
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from firstshot.common.backends.fusion import Ensemble
from firstshot.common.backends.own_backend import OwnBackend
from firstshot.common.errors import InputError, require_known
from firstshot.common.hooks import AbsentHook, Hook
from firstshot.common.state import Arrays, State, grouped
from firstshot.common.storage.cache import NoCache, digest
from firstshot.common.storage.files import (
    as_path,
    load_state,
    locked,
    read_text,
    require_writable,
    save_state,
    visible,
    write_text,
)
from firstshot.common.system import Context
from firstshot.config import Config, resolve_config
from firstshot.config.features import function_recipe
from firstshot.config.own_code import OwnCode
from firstshot.config.own_settings import as_hook, noise_clip
from firstshot.config.recipe import BACKEND, BACKENDS, FRONT_END, Recipe, backend_name
from firstshot.detector.member import Member
from firstshot.detector.older_formats import folders as older
from firstshot.detector.profile import Profile

logger = logging.getLogger(__name__)

RECORD_NAME = "model.json"
FORMAT_KEY, FORMAT_VERSION = "firstshot_model_format", 3
FUNCTION_TOLERANCE = 0.01  # of the features' norm: another processor rounds differently
_NOISE, _NOISE_SOUND = "noise_features", "noise_sound"
_REMEDIES = {
    "kit": "Install the package that provides it.",
    "function": "Hand it in again, as `features=` in Python, or give the config file with --config.",
    "method": "Give the config file that declares it with --config.",
}
_CHECKED_FIELDS = ("system", "parameters", "ensembles", "channels", "threshold_rule", "members", "profile")


@dataclass(frozen=True)
class Fitted:
    """All that `Detector.fit` makes, and a model folder holds."""

    system: str
    ensembles: Mapping[str, Ensemble]  # members come before the ensembles that hold them
    members: Sequence[Member]
    channels: Sequence[int]  # each has members of its own, apart from those whose recipe names a channel
    kept: np.ndarray  # a mask of the clips that were given
    parameters: Mapping[str, Any]
    profile: Profile | None = None
    clips: State = field(default_factory=State)  # what `add` needs of the clips that were kept
    threshold_rule: int = 2  # a model that was fitted under rule 1 keeps the thresholds that it had


def require_free(folder: Path) -> None:
    """Refuse a place where a model would replace, or be lost among, something else."""
    record = folder / RECORD_NAME
    holds_model = record.is_file() and FORMAT_KEY in read_text(record)
    holds_files = folder.is_dir() and any(not path.match("arrays-*.safetensors") for path in visible(folder))
    if folder.is_file() or (holds_files and not holds_model):
        raise InputError(f"{folder} holds something other than a firstshot model. Give --model a new folder.")
    require_writable(folder, "--model")


def save_fitted(fitted: Fitted, profile: Profile, place: str | os.PathLike[str]) -> None:
    folder, profile_state = as_path(place, "the model's folder"), profile.to_state()
    require_free(folder)
    arrays, members = {"kept": fitted.kept} | grouped("profile", profile_state.arrays), []
    for index, member in enumerate(fitted.members):
        own = {name: array for name, array in member.state.arrays.items() if not name.startswith("files/")}
        if member.recipe.origin == "function":
            with suppress(Exception):  # a function that takes no noise is not known again
                own[_NOISE] = _noise_features(member, profile)
        if FRONT_END in member.recipe.hooks:
            own[_NOISE_SOUND] = _noise_sound(member, profile)
        arrays |= grouped(str(index), own | grouped("network", member.network.arrays))
        recipes = {name: _described(recipe) for name, recipe in member.recipes.items()}
        members.append(
            {**member.state.notes, "systems": recipes, "channel": member.channel, "network": member.network.notes}
        )
    record = {
        FORMAT_KEY: FORMAT_VERSION,
        "system": fitted.system,
        "parameters": fitted.parameters,
        "ensembles": {name: dict(each.weights) for name, each in fitted.ensembles.items()},
        "channels": list(fitted.channels),
        "threshold_rule": fitted.threshold_rule,
        "members": members,
        "profile": profile_state.notes,
    }
    # Most of the clips' features are in the system's state or the profile already, and are stored once.
    places = {name: _place_of(rows, arrays) or f"clips/{name}" for name, rows in fitted.clips.arrays.items()}
    arrays |= {place: fitted.clips.arrays[name] for name, place in places.items()}
    state = State(arrays, {"record": _digest_of(record), "clips": fitted.clips.notes, "features": places})
    path = folder / f"arrays-{state.checksum}.safetensors"
    with locked(folder):
        save_state(state, path)
        write_text(folder / RECORD_NAME, json.dumps(record | {"arrays": state.checksum}, indent=1) + "\n")
        for earlier in set(folder.glob("arrays-*.safetensors")) - {path}:
            earlier.unlink()


def _place_of(array: np.ndarray, arrays: Arrays) -> str | None:
    return next(
        (name for name, each in arrays.items() if each.dtype == array.dtype and np.array_equal(each, array)), None
    )


def load_fitted(place: str | os.PathLike[str], given: Mapping[str, Any], config: Path | None) -> Fitted:
    """`given` and `config` are the code that the caller has handed in again."""
    folder = as_path(place, "the model's folder")
    path = folder / RECORD_NAME
    if not path.is_file():
        raise InputError(f"{folder} holds no model. Make one with `firstshot fit NORMAL_DIR --model {folder}`.")
    try:
        record = json.loads(read_text(path))
        if record[FORMAT_KEY] > FORMAT_VERSION:
            raise InputError(f"{path} was written by a later firstshot. Upgrade to read it.")
        state = load_state(folder / f"arrays-{int(record['arrays'])}.safetensors")
        if state.notes["record"] != _digest_of(record):
            raise InputError(f"{path} was edited, and no longer fits its arrays. Undo that, or fit the model again.")
        if record[FORMAT_KEY] < FORMAT_VERSION:
            record, state = older.upgraded(record[FORMAT_KEY], record, state)
        fitted = _fitted(record, state, given, resolve_config("fast", config))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError, FileNotFoundError):
        raise InputError(f"The model in {folder} is damaged or incomplete. Copy or fit it again.") from None
    require_known("keyword", given, ["features", *(key for each in fitted.members for key in each.recipe.hooks)])
    assert fitted.profile
    for member in fitted.members:
        recipe, arrays = member.recipe, member.state.arrays
        if _NOISE_SOUND in arrays:
            title = f"{recipe.settings.front_end} gives other sound"
            _require_unchanged(_noise_sound(member, fitted.profile), arrays[_NOISE_SOUND], title)
        if _NOISE in arrays:
            title = f"{recipe.title} gives other features"
            _require_unchanged(_noise_features(member, fitted.profile), arrays[_NOISE], title)
    return fitted


def _require_unchanged(now: np.ndarray, then: np.ndarray, what: str) -> None:
    if now.shape != then.shape or np.linalg.norm(now - then) > FUNCTION_TOLERANCE * np.linalg.norm(then):
        raise InputError(
            f"{what} than when the model was fitted, so its scores would mean nothing. Use the function and the "
            "weights of that time, or fit the model again."
        )


def _fitted(record: Mapping[str, Any], state: State, given: Mapping[str, Any], config: Config) -> Fitted:
    members = []
    for index, notes in enumerate(record["members"]):
        stored = State(state.group(str(index)), notes)
        recipes = {name: _recipe(name, each, given, config) for name, each in notes["systems"].items()}
        recipes = {name: older.recipe_for(recipe, stored) for name, recipe in recipes.items()}
        arrays = {name: array for name, array in stored.arrays.items() if not name.startswith("network/")}
        network = State(stored.group("network"), notes["network"])
        members.append(Member(recipes, notes["channel"], network, State(arrays, notes)))
    features = {name: state.arrays[place] for name, place in state.notes.get("features", {}).items()}
    return Fitted(
        system=record["system"],
        ensembles={name: Ensemble(name, weights) for name, weights in record["ensembles"].items()},
        members=members,
        channels=record["channels"],
        kept=state.arrays["kept"],
        parameters=record["parameters"],
        profile=Profile.from_state(State(state.group("profile"), record["profile"])),
        clips=State(features, state.notes.get("clips", {})),
        threshold_rule=record["threshold_rule"],
    )


def _recipe(name: str, described: Mapping[str, Any], given: Mapping[str, Any], config: Config) -> Recipe:
    origin, stored, features = described["origin"], described["backend"], given["features"]
    found = config.recipes.get(described["output"] if origin == "kit" else name)
    hooks = _hooks(name, described, given, config.recipes.get(name) or found)
    if BACKEND in hooks:
        backend: Any = OwnBackend(**stored["settings"] | {BACKEND: hooks.pop(BACKEND)})
    else:
        backend = stored and BACKENDS[stored["name"]](**stored["settings"])
    if origin == "function" and (callable(features) or isinstance(features, str)):
        found = function_recipe(OwnCode.parse(features, Path()) if isinstance(features, str) else features, backend)
    if found is None or (found.origin, found.method.name) != (origin, described["method"]):
        raise InputError(f"The model's system {name} needs code that is not the kit's. {_REMEDIES[origin]}")
    _warn_if_changed(found.source, described.get("code"))
    found.require_libraries()
    settings = found.method.settings(**described["settings"] | hooks)
    return replace(found, family=name, settings=settings, backend=backend, channel=described["channel"])


def _hooks(
    name: str, described: Mapping[str, Any], given: Mapping[str, Any], declared: Recipe | None
) -> dict[str, Hook]:
    """The user's code for its settings, from the caller alone. The model's names for it only go into messages."""
    hooks: dict[str, Hook] = {}
    for key, own in described.get("own", {}).items():
        hook = as_hook(given[key], Path()) if key in given else declared and declared.hooks.get(key)
        if declared and key in declared.settings.training_only:
            hook = AbsentHook(own["name"])
        if not isinstance(hook, Hook):
            raise InputError(
                f"The model's system {name} needs your own {key}, {own['name']}. Hand it in again, as `{key}=` in "
                f"Python, or with --config and a file that sets `{key}` for {name}."
            )
        _warn_if_changed(hook, own["code"])
        hooks[key] = hook
    return hooks


def _warn_if_changed(code: Hook | None, key: str | None) -> None:
    if isinstance(code, OwnCode) and key and key != code.key:
        logger.warning("%s or a library of it has changed since the fit. If its results have, fit again.", code.path)


def _digest_of(record: Mapping[str, Any]) -> str:
    """Of the record as JSON gives it back, with its keys as text."""
    fields = older.CHECKED_FIELDS_1 if record[FORMAT_KEY] == 1 else _CHECKED_FIELDS
    return digest(json.loads(json.dumps([record[key] for key in fields])))


def _noise_features(member: Member, profile: Profile) -> np.ndarray:
    """By these a model knows its feature function again."""
    channels = 1 if member.recipe.settings.uses_one_channel else profile.recorders[0].channels
    noise = noise_clip(member.detector.notes["sample_rate"], profile.window, channels)
    return member.embed(member.recipe.output, [noise], Context(0, NoCache()))


def _noise_sound(member: Member, profile: Profile) -> np.ndarray:
    """Likewise for its front end."""
    return member.recipe.front_end_probe(profile.recorders[0].rate, profile.recorders[0].channels)


def _described(recipe: Recipe) -> dict[str, Any]:
    """It says what a user's own code was called, and the caller of `load` supplies that code."""
    backend = recipe.backend and {"name": backend_name(recipe.backend), "settings": recipe.backend.model_dump()}
    described = {
        "origin": recipe.origin,
        "method": recipe.method.name,
        "output": recipe.output,
        "settings": recipe.settings.model_dump(mode="json"),
        "backend": backend,
        "channel": recipe.channel,
        "versions": recipe.code.libraries,
    }
    if recipe.source:
        described["code"] = recipe.source.key
    if recipe.hooks:
        codes = {key: hook.key for key, hook in recipe.hooks.items() if isinstance(hook, OwnCode)}
        described["own"] = {key: {"name": str(hook), "code": codes.get(key)} for key, hook in recipe.hooks.items()}
    return described

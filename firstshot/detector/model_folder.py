"""A model folder: `model.json` and one safetensors file. Nothing in it can make `load` import or run code."""

import json
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from firstshot.common.backends.fusion import Ensemble
from firstshot.common.errors import InputError
from firstshot.common.state import State, grouped
from firstshot.common.storage.cache import digest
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
from firstshot.detector.committee import Committee
from firstshot.detector.function_check import noise_features, require_same_function
from firstshot.detector.member import Member
from firstshot.detector.model_format_1 import CHECKED_FIELDS, upgraded
from firstshot.detector.networks_format_1 import with_current_networks
from firstshot.detector.profile import Profile
from firstshot.detector.stored_recipes import OwnParts, describe_recipe

RECORD_NAME = "model.json"
FORMAT_KEY, FORMAT_VERSION = "firstshot_model_format", 2
_NOISE = "noise_features"
_CHECKED_FIELDS = {
    1: CHECKED_FIELDS,
    2: ("system", "parameters", "ensembles", "channels", "threshold_rule", "members", "profile"),
}


class Fitted(NamedTuple):
    """All that `Detector.fit` makes."""

    committee: Committee
    profile: Profile
    kept: np.ndarray  # a mask of the clips that were given


def require_free(folder: Path) -> None:
    """Refuse a place where a model would replace, or be lost among, something else."""
    record = folder / RECORD_NAME
    holds_model = record.is_file() and FORMAT_KEY in read_text(record)
    holds_files = folder.is_dir() and any(not path.match("arrays-*.safetensors") for path in visible(folder))
    if folder.is_file() or (holds_files and not holds_model):
        raise InputError(f"{folder} holds something other than a firstshot model. Give --model a new folder.")
    require_writable(folder, "--model")


def save_fitted(fitted: Fitted, parameters: Mapping[str, Any], place: str | os.PathLike[str]) -> None:
    folder = as_path(place, "the model's folder")
    committee, profile = fitted.committee, fitted.profile.to_state()
    require_free(folder)
    arrays, members = {"kept": fitted.kept} | grouped("profile", profile.arrays), []
    for index, member in enumerate(committee.members):
        own = replace(member, attachments={}).to_state()
        arrays |= grouped(str(index), own.arrays | grouped("network", member.network.arrays))
        if (remembered := noise_features(member, fitted.profile.window)) is not None:
            arrays[f"{index}/{_NOISE}"] = remembered
        recipes = {name: describe_recipe(recipe) for name, recipe in member.recipes.items()}
        members.append({"systems": recipes, "network": member.network.notes, **own.notes})
    record = {
        FORMAT_KEY: FORMAT_VERSION,
        "system": committee.system,
        "parameters": parameters,
        "ensembles": {name: dict(each.weights) for name, each in committee.ensembles.items()},
        "channels": list(committee.channels),
        "threshold_rule": committee.threshold_rule,
        "members": members,
        "profile": profile.notes,
    }
    state = State(arrays, {"record": _digest_of(record)})
    path = folder / f"arrays-{state.checksum}.safetensors"
    with locked(folder):
        save_state(state, path)
        write_text(folder / RECORD_NAME, json.dumps(record | {"arrays": state.checksum}, indent=1) + "\n")
        for earlier in set(folder.glob("arrays-*.safetensors")) - {path}:
            earlier.unlink()


def load_fitted(place: str | os.PathLike[str], own: OwnParts) -> tuple[Fitted, dict[str, Any]]:
    """Also return the detector's parameters."""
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
        if record[FORMAT_KEY] == 1:
            record, state = upgraded(record, state)
        fitted = _fitted(record, with_current_networks(record, state), own)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError, FileNotFoundError):
        raise InputError(f"The model in {folder} is damaged or incomplete. Copy or fit it again.") from None
    for index, member in enumerate(fitted.committee.members):
        if (remembered := state.arrays.get(f"{index}/{_NOISE}")) is not None:
            require_same_function(member, fitted.profile.window, remembered)
    return fitted, record["parameters"]


def _fitted(record: Mapping[str, Any], state: State, own: OwnParts) -> Fitted:
    members = []
    for index, notes in enumerate(record["members"]):
        recipes = {name: own.recipe(name, described) for name, described in notes["systems"].items()}
        member = State(state.group(str(index)), notes)
        members.append(Member.from_state(recipes, State(member.group("network"), notes["network"]), member))
    ensembles = {name: Ensemble(name, weights) for name, weights in record["ensembles"].items()}
    committee = Committee(record["system"], ensembles, members, record["channels"], record["threshold_rule"])
    return Fitted(committee, Profile.from_state(State(state.group("profile"), record["profile"])), state.arrays["kept"])


def _digest_of(record: Mapping[str, Any]) -> str:
    """Of the record as JSON gives it back, with its keys as text."""
    return digest(json.loads(json.dumps([record[key] for key in _CHECKED_FIELDS[record[FORMAT_KEY]]])))

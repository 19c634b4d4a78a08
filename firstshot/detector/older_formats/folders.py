"""A model folder of version 1 or 2, rearranged in memory as one of today. The folder itself is left as it is."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from firstshot.common.nets.encoders.sources import AST
from firstshot.common.state import Arrays, State, grouped
from firstshot.config.recipe import Recipe
from firstshot.detector.levels import ChannelProfile, PreviewScale, Quietness, summed_db
from firstshot.detector.profile import Profile

CHECKED_FIELDS_1 = ("members", "system", "window", "channel", "false_alarm_rate", "ensembles", "normal_clips", "notes")

# AST's weights may have the names that later releases of transformers use in memory, in place of the hub's.
_AST_HUB_NAMES = {
    r"^layers\.": "encoder.layer.",
    r"attention\.q_proj": "attention.attention.query",
    r"attention\.k_proj": "attention.attention.key",
    r"attention\.v_proj": "attention.attention.value",
    r"attention\.o_proj": "attention.output.dense",
    r"mlp\.fc1": "intermediate.dense",
    r"mlp\.fc2": "output.dense",
}


def upgraded(version: int, record: dict[str, Any], state: State) -> tuple[dict[str, Any], State]:
    if version == 1:
        record, state = _as_version_2(record, state)
    arrays, clips = dict(state.arrays), int(state.arrays["kept"].sum())
    for index, member in enumerate(record["members"]):
        arrays[f"{index}/fitted"] = np.ones(clips, dtype=bool)  # and without `groups`, it keeps its thresholds
        for described in member["systems"].values():
            described.pop("code", None)  # a key of the user's code, which is made in another way now
    return record, with_current_networks(record, State(arrays))


def recipe_for(recipe: Recipe, member: State) -> Recipe:
    """The first multiview is another system than today's."""
    if recipe.method.name != "multiview" or "detector/memory" not in member.arrays:
        return recipe
    first = "firstshot.detector.older_formats.multiview_1:FirstMultiview"
    return replace(recipe, method=replace(recipe.method, implementation=first))


def _profile(window: float, names: list[str], previews: np.ndarray) -> State:
    """From all that version 1 holds of the training audio."""
    scale = PreviewScale()
    spectra = np.stack([scale.spectrum(each) for each in previews])
    quietness = Quietness.of([summed_db(scale.decibels(each).T) for each in previews])
    channel = ChannelProfile(previews, spectra, summed_db(spectra), quietness, None)
    return Profile(window, names, scale, {0: channel}).to_state()


def _as_version_2(record: Mapping[str, Any], state: State) -> tuple[dict[str, Any], State]:
    profile = _profile(record["window"], record["normal_clips"], state.arrays["previews"])
    arrays = {"kept": np.ones(len(record["normal_clips"]), dtype=bool)} | grouped("profile", profile.arrays)
    members = []
    for index, (method, member) in enumerate(record["members"].items()):
        arrays |= grouped(str(index), state.group(method))
        outputs = list(state.group(f"{method}/calibration"))
        wanted = {record["system"], *(name for weights in record["ensembles"].values() for name in weights)}
        recipe = {"origin": "kit", "method": method, "settings": member["settings"], "backend": None, "channel": None}
        systems = {output: recipe | {"output": output} for output in outputs if output in wanted}
        members.append(member | {"systems": systems, "channel": record["channel"], "rate": None, "parameters": {}})
    parameters = {key: record[key] for key in ("false_alarm_rate", "channel")}
    parameters |= {key: record["notes"][key] for key in ("preset", "seed")}
    new_record = {
        "system": record["system"],
        "parameters": parameters,
        "ensembles": record["ensembles"],
        "channels": [record["channel"]],
        "threshold_rule": 1,
        "members": members,
        "profile": profile.notes,
    }
    return new_record, State(arrays)


def with_current_networks(record: Mapping[str, Any], state: State) -> State:
    """For a record in the form of version 2. 0.3.0 saved such models again as version 2, with their old arrays."""
    if record["threshold_rule"] != 1:
        return state
    arrays = dict(state.arrays)
    for index, member in enumerate(record["members"]):
        method = next(iter(member["systems"].values()))["method"]
        if not state.group(f"{index}/detector/backend"):
            arrays |= grouped(f"{index}/detector", _backend_models(method, state.group(f"{index}/detector")))
        if method == "encoder_knn" and member["network"]["_encoder"]["config"]["model_type"] == AST:
            for name in state.group(f"{index}/network"):
                arrays[f"{index}/network/{_hub_name(name)}"] = arrays.pop(f"{index}/network/{name}")
    return State(arrays)


def _backend_models(method: str, old: Arrays) -> Arrays:
    if method == "encoder_knn":
        return grouped("backend", old)
    if method == "thuee_man":
        return grouped("backend", {"memory": old["memory"], "is_target": np.zeros(len(old["memory"]), dtype=bool)})
    models: Arrays = {}
    if "tf" in old:  # one of THUEE's encoders
        for ending, memory in {"": "mean", "_tf_none": "tf", "_tf_min": "tf"}.items():
            models |= grouped(f"backend{ending}", {"memory": old[memory], "is_target": old["is_target"]})
    return models


def _hub_name(name: str) -> str:
    for pattern, replacement in _AST_HUB_NAMES.items():
        name = re.sub(pattern, replacement, name)
    return name

"""A model folder of version 1 or 2, rearranged in memory as one of today. The folder itself is left as it is."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from firstshot.common.state import State, grouped
from firstshot.config.recipe import Recipe
from firstshot.detector.channel_profile import ChannelProfile, Quietness
from firstshot.detector.levels import PreviewScale, summed_db
from firstshot.detector.older_formats.networks_1 import with_current_networks
from firstshot.detector.profile import Profile

CHECKED_FIELDS_1 = ("members", "system", "window", "channel", "false_alarm_rate", "ensembles", "normal_clips", "notes")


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

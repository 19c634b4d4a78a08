"""The arrays of three kinds of network in a model of version 1, rearranged as their systems keep them now."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from firstshot.common.nets.encoders.sources import AST
from firstshot.common.state import Arrays, State, grouped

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

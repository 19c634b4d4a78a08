"""A clip's machine, condition and attributes as a sentence for the text encoder."""

import re

from firstshot.common.audio.clip import Clip
from firstshot.common.dcase.clip_names import parse_name

# The challenge's abbreviations, which mean nothing to a text encoder.
_WORDS = {
    "ac": "acceleration",
    "bkg": "background",
    "f-n": "factory noise",
    "loc": "location",
    "m-n": "mixed noise",
    "mic": "microphone",
    "n-lv": "noise level",
    "pat": "pattern",
    "spd": "speed",
    "vel": "velocity",
    "volt": "voltage",
    "wt": "weight",
}


def caption(recording: Clip, anomalous: bool) -> str:
    """Such as "The normal sound of a toy car with speed 31V and microphone 1."."""
    machine = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", recording.machine).lower()
    details = [f"{_WORDS.get(name, name)} {value.replace('_', ' ')}" for name, value in recording.conditions]
    clip = parse_name(recording.name)
    if clip and (clip.has_id or int(clip.section)):
        details.append(f"id {clip.section}")
    ending = f" with {' and '.join(details)}" if details else ""
    return f"The {'anomaly' if anomalous else 'normal'} sound of a {machine}{ending}."

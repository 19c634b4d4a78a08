"""Settings that are a user's code, or keywords of it."""

import ast
import inspect
import json
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from firstshot.common.audio.front_ends import FrontEnd
from firstshot.common.audio.reading import Audio, audio_from
from firstshot.common.audio.tracks import full_scale, require_finite
from firstshot.common.errors import InputError, UsageError
from firstshot.common.hooks import Hook, ObjectHook
from firstshot.config.own_code import OwnCode

_ONE_AT_A_TIME = threading.Lock()  # a user's function need not be thread-safe
_WORDS = {"true": True, "false": False, "null": None, "none": None}


def as_hook(value: Any, folder: Path) -> Any:
    """From `file.py:name`, which is relative to `folder`, or from a function or an estimator. Other values stay."""
    if isinstance(value, str):
        return OwnCode.parse(value, folder) if ".py:" in value or value.endswith(".py") else value
    return ObjectHook(value) if callable(value) or hasattr(value, "fit") else value


def require_call(function: Any, title: object, /, **keywords: Any) -> None:
    try:
        with suppress(ValueError):  # a compiled function may not tell its parameters
            inspect.signature(function).bind("samples", "rate", **keywords)
    except TypeError:
        raise InputError(
            f"{title} is no function of (samples, rate). Give it those two parameters, and any others a default."
        ) from None


def keywords_of(function: Any, positional: int = 0) -> dict[str, inspect.Parameter]:
    """The parameters that a config file can set."""
    try:
        parameters = list(inspect.signature(function).parameters.values())[positional:]
    except (TypeError, ValueError):
        return {}
    return {each.name: each for each in parameters if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)}


def as_keyword(value: Any, parameter: inspect.Parameter, title: str) -> Any:
    """A JSON value. Text is read as the number or word that it spells, unless the parameter is annotated as `str`.

    >>> [as_keyword(text, keywords_of(lambda size=None: 0)["size"], "") for text in ("2", "1e-3", "false", "hann")]
    [2, 0.001, False, 'hann']
    """
    if isinstance(value, list):
        return [as_keyword(each, parameter, title) for each in value]
    if isinstance(value, str) and parameter.annotation not in (str, "str"):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            value = _WORDS[value.lower()] if value.lower() in _WORDS else ast.literal_eval(value)
        if isinstance(parameter.default, int | float) and not isinstance(value, int | float | None):
            raise UsageError(f"{title} takes a value like its default, {parameter.default}, and not {value!r}.")
    try:
        return json.loads(json.dumps(value, default=lambda each: each.tolist(), allow_nan=False))
    except (TypeError, ValueError, AttributeError):
        raise UsageError(f"{title} takes a finite number, a text or a list, which a model can save.") from None


def own_front_end(hook: Hook, key: str) -> FrontEnd:
    """From `clean(samples, rate)`, which gets (channels, frames) and returns (frames,)."""
    clean = hook.load()
    require_call(clean, hook)

    def sound(audio: Audio) -> np.ndarray:
        samples = audio.read_channels(audio.native_rate)
        with _ONE_AT_A_TIME:
            given = clean(samples, audio.native_rate)
            result = np.asarray(given.detach().cpu().float() if hasattr(given, "detach") else given)
            if result.dtype.kind != "f" or result.shape not in ((audio.frames,), (1, audio.frames)):
                raise InputError(
                    f"{hook} gave {result.dtype.name} of the shape {result.shape} for {audio}. A front end gets "
                    f"(channels, frames), and returns floats of the shape (frames,), here ({audio.frames},)."
                )
            require_finite(result, f"What {hook} made of {audio}")
            return full_scale(result.ravel())

    return FrontEnd(key, sound)


def noise_clip(rate: int, seconds: float, channels: int) -> Audio:
    """By what a user's code makes of it, a run and a model know that code again, with any weights that it reads."""
    # NumPy keeps the numbers of RandomState the same in all its versions.
    return audio_from(np.random.RandomState(0).normal(0, 0.05, (channels, round(seconds * rate))), rate)

"""A user's function or class as the value of a setting, such as `loss: "idea.py:focal"`."""

import uuid
from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any

from pydantic import BaseModel
from pydantic_core import core_schema

from firstshot.common.errors import InputError


class Hook(ABC):
    """A system calls `load`. The kit finds the code, keys the cache by it, and shows the traceback of its errors."""

    @abstractmethod
    def load(self) -> Any:
        """The user's object. While a system is being called, this is quick and safe on any thread."""

    @cached_property
    def key(self) -> str:
        """For the cache. Where nothing shows what the code depends on, no earlier result is taken for its."""
        return uuid.uuid4().hex


class ObjectHook(Hook):
    """One that was handed in from Python."""

    def __init__(self, target: object) -> None:
        self._target = target

    def __str__(self) -> str:
        return getattr(self._target, "__name__", type(self._target).__name__)

    def load(self) -> Any:
        return self._target


class AbsentHook(ObjectHook):
    """The name that a saved model gives for code that only its training needed."""

    def __str__(self) -> str:
        return str(self._target)

    def load(self) -> Any:
        raise InputError(f"A saved model does not hold {self}. Hand it in again, as when the model was fitted.")


class OwnOr:
    """Marks a setting that takes a `Hook`, or one of the kit's `names`. Without names, it takes any text.

    >>> from typing import Annotated
    >>> class Training(BaseModel):
    ...     loss: Annotated[str | Hook, OwnOr("arcface", "adacos")] = "adacos"
    >>> Training(loss=ObjectHook(abs)).model_dump(), Training(loss=ObjectHook(abs)).loss.load()(-1)
    ({'loss': 'abs'}, 1)
    """

    def __init__(self, *names: str) -> None:
        self.names = names

    def __get_pydantic_core_schema__(self, source: object, handler: object) -> core_schema.CoreSchema:
        as_text = core_schema.plain_serializer_function_ser_schema(str)
        return core_schema.no_info_plain_validator_function(self._checked, serialization=as_text)

    def _checked(self, value: object) -> object:
        if isinstance(value, Hook) or (isinstance(value, str) and (value in self.names or not self.names)):
            return value
        raise ValueError(f"give {', '.join(self.names) or 'a name'}, or your own as file.py:name")


def takes_hook(settings: BaseModel, key: str) -> bool:
    field = type(settings).model_fields.get(key)
    return field is not None and any(isinstance(each, OwnOr) for each in field.metadata)


def hooks_in(settings: BaseModel) -> dict[str, Hook]:
    return {key: value for key, value in settings if isinstance(value, Hook)}

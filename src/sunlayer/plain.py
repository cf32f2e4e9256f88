"""Results in the types that JSON can hold."""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from math import isfinite
from typing import Any


def to_json_compatible(value: Any) -> Any:
    """Turn arrays into lists, dataclasses into dicts, and NaN and infinity into None.

    A dataclass field with ``repr=False`` holds bulk data or a model, and is left out.
    """
    if is_dataclass(value):
        return {
            item.name: to_json_compatible(getattr(value, item.name))
            for item in fields(value)
            if item.repr
        }
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): to_json_compatible(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_json_compatible(item) for item in value]
    return None if isinstance(value, float) and not isfinite(value) else value

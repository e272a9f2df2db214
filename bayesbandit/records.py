"""Settings objects as plain data, so that results can record them without pickle."""

import dataclasses
import hashlib
import json
from typing import Any

import numpy as np

import bayesbandit
from bayesbandit.errors import InputError

_TYPES: dict[str, type] = {}


class Setting:
    """A dataclass that equals another with the same arguments, arrays included."""

    def __eq__(self, other: object) -> bool:
        return type(self) is type(other) and digest(to_record(self)) == digest(to_record(other))

    def __hash__(self) -> int:
        return hash(digest(to_record(self)))


def recordable[T: type](cls: T) -> T:
    """Let `from_record` rebuild this dataclass. No other class is ever built from a file."""
    _TYPES[cls.__name__] = cls
    return cls


def settle(instance: Any, **fields: Any) -> None:
    """Give a frozen dataclass the checked form of its fields."""
    for name, value in fields.items():
        object.__setattr__(instance, name, value)


def to_record(value: Any) -> Any:
    """Nested dicts, lists and arrays, with each dataclass as its type and arguments."""
    if dataclasses.is_dataclass(value):
        names = [field.name for field in dataclasses.fields(value) if field.init]
        return {"type": type(value).__name__} | {n: to_record(getattr(value, n)) for n in names}
    if isinstance(value, list | tuple):
        return [to_record(item) for item in value]
    return value


def from_record(record: Any) -> Any:
    """The inverse of `to_record`. Arguments are checked again, as if a user had typed them."""
    if isinstance(record, dict):
        arguments = {name: from_record(value) for name, value in record.items() if name != "type"}
        if record["type"] not in _TYPES:  # Public names are imported on first use.
            getattr(bayesbandit, record["type"].removeprefix("Fixed"), None)
        if record["type"] not in _TYPES:
            raise InputError(f"a {record['type']!r} needs a newer bayesbandit")
        return _TYPES[record["type"]](**arguments)
    if isinstance(record, list) and record and isinstance(record[0], dict):
        return [from_record(item) for item in record]
    return record


def to_json(record: Any) -> str:
    """A record as text, which a netCDF attribute can hold."""
    return json.dumps(record, default=lambda value: np.asarray(value).tolist())


def digest(record: Any) -> str:
    """A checksum of a record. Arrays count by their bytes, which is far quicker than as text."""

    def of_array(value: Any) -> Any:
        array = np.ascontiguousarray(value)
        array = array + 0.0 if array.dtype.kind == "f" else array  # turns -0.0 into 0.0
        return array.shape, hashlib.sha256(array.tobytes()).hexdigest()

    return hashlib.sha256(json.dumps(record, default=of_array).encode()).hexdigest()

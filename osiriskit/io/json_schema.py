"""Parse JSON documents with msgspec. Errors name the stored key and its value."""

import dataclasses
import json
import math
import re
from collections.abc import Mapping
from functools import cached_property
from typing import Any, Literal, get_type_hints

import msgspec

from osiriskit.errors import InvalidInputError

type JsonObject = dict[str, Any]
_StoredBool = bool | Literal[0, 1]


def parse_versioned_json(text: str, max_format: int) -> JsonObject:
    """Decode `text` as an object whose key `format` is a version from 1 to `max_format`."""
    try:
        document = json.loads(
            text,
            parse_int=_parse_numeric_literal,
            parse_float=_parse_numeric_literal,
            parse_constant=_parse_numeric_literal,
        )
    except (ValueError, RecursionError) as error:
        raise InvalidInputError(f"not valid JSON: {error}") from error
    document = convert_json(document, dict[str, Any])
    if "format" not in document:
        raise InvalidInputError("not an osiriskit file: the key 'format' is missing")
    if not 1 <= (version := convert_json(document["format"], int, "format")) <= max_format:
        raise InvalidInputError(
            f"format must be from 1 to {max_format}, got {version};"
            " upgrade osiriskit to read a newer file"
        )
    return document


def convert_json[Value](value: object, value_type: type[Value], key: str = "") -> Value:
    """Validate the decoded JSON `value`, which is stored under `key`, as a `value_type`."""
    try:
        return msgspec.convert(value, value_type)
    except UnicodeError as error:
        raise InvalidInputError(f"{key or 'the document'} has an invalid key: {error}") from error
    except msgspec.ValidationError as error:
        description, _, location = str(error).partition(" - at `$")
        location = location.removesuffix("`")
        for name, index in re.findall(r"\.(\w+)|\[(\d+)\]", location):
            value = value[name or int(index)]  # type: ignore[index]
        description = re.sub(r", got .*", "", description).replace("`", "'")
        full_key = (key + location).removeprefix(".") or "the document"
        value_suffix = "" if description.startswith("Object") else f", got {value!r:.60}"
        raise InvalidInputError(
            f"{full_key}: {description[0].lower()}{description[1:]}{value_suffix}"
        ) from error


class DataclassSchema[Value]:
    """The stored form of a dataclass, under the JSON key `key`.

    `aliases` maps the name of every field to its stored key, or to None if it is not stored. Keys
    are written in the order of `aliases`, so the order of the fields affects no file.
    """

    def __init__(self, value_type: type[Value], key: str, /, **aliases: str | None) -> None:
        self._value_type, self._key = value_type, key
        self._fields = dataclasses.fields(value_type)  # type: ignore[arg-type]
        self._types = get_type_hints(value_type)
        self._aliases = {name: alias for name, alias in aliases.items() if alias}
        if mismatched_names := sorted(aliases.keys() ^ {field.name for field in self._fields}):
            raise TypeError(
                f"aliases of {value_type.__name__} must name exactly its fields;"
                f" missing or unknown: {mismatched_names}"
            )
        if len(set(self._aliases.values())) < len(self._aliases):
            raise TypeError(f"aliases of {value_type.__name__} must be unique, got {aliases}")

    def parse_object(self, stored: Mapping[str, object] | None) -> Value:
        """Validate the decoded JSON object `stored`, and construct the dataclass from it."""
        values = msgspec.structs.asdict(convert_json(stored, self._struct_type, self._key))
        flags = {name: bool(values[name]) for name in values if self._types[name] is bool}
        return self._value_type(**values | flags)

    def serialize_value(self, value: Value) -> JsonObject:
        """Return `value` as a JSON object, without the fields that are None."""
        items = ((stored_key, getattr(value, name)) for name, stored_key in self._aliases.items())
        return {stored_key: item for stored_key, item in items if item is not None}

    @cached_property
    def _struct_type(self) -> type[msgspec.Struct]:
        types = {name: _StoredBool if hint is bool else hint for name, hint in self._types.items()}
        fields = [
            (field.name, types[field.name], field.default)
            if field.default is not dataclasses.MISSING
            else (field.name, types[field.name])
            for field in self._fields
            if field.name in self._aliases
        ]
        return msgspec.defstruct(
            self._key, fields, rename=self._aliases, forbid_unknown_fields=True
        )


def _parse_numeric_literal(text: str) -> float | str:
    """Return 64.0 as an int, and NaN or an infinity as text, which no numeric key accepts."""
    if not math.isfinite(value := float(text)):
        return text
    return int(value) if value.is_integer() and abs(value) < 2**53 else value

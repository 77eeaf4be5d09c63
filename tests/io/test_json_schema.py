from dataclasses import dataclass

import pytest

from osiriskit.io.json_schema import DataclassSchema


@dataclass
class Size:
    width: int
    height: int


@dataclass
class ReorderedSize:
    height: int
    width: int


@pytest.mark.parametrize("size_type", [Size, ReorderedSize])
def test_dataclass_schema_ignores_field_order(size_type):
    schema, size = DataclassSchema(size_type, "size", width="w", height="h"), size_type(1, 2)
    assert list(schema.serialize_value(size).items()) == [("w", size.width), ("h", size.height)]
    assert schema.parse_object({"h": size.height, "w": size.width}) == size


@pytest.mark.parametrize(
    ("aliases", "message"),
    [
        ({"width": "w"}, r"missing or unknown: \['height'\]"),
        ({"width": "w", "height": "h", "depth": "d"}, r"missing or unknown: \['depth'\]"),
        ({"width": "w", "height": "w"}, "must be unique"),
    ],
)
def test_dataclass_schema_rejects_invalid_aliases(aliases, message):
    with pytest.raises(TypeError, match=message):
        DataclassSchema(Size, "size", **aliases)

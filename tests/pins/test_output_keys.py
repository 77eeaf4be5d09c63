"""Released JSON keys and CSV columns stay. New keys, and new last columns, may be added."""

import json

import pytest

from tests.helpers import STORED
from tests.pins.output_keys import collect_output_keys


@pytest.mark.slow
def test_commands_keep_pinned_keys_and_columns(cli):
    expected = json.loads((STORED / "pins/output-keys.json").read_text())
    actual = collect_output_keys(cli)
    for name, keys in expected["json"].items():
        assert set(keys) - set(actual["json"][name]) == set(), name
    for name, columns in expected["csv"].items():
        assert actual["csv"][name][: len(columns)] == columns, name

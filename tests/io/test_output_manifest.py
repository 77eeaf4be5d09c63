import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from osiriskit.io.outputs.manifest import OUTPUT_MANIFEST_FILE_NAME, ManifestEntry, OutputManifest

VALID_LINE = '["a.iris", "digest", "source", "", "", [1.5, null]]'
VALID_ENTRY = ManifestEntry("digest", "source", metadata=(1.5, None))


@pytest.mark.parametrize(
    "corrupt_line",
    ['["a.iris", "dig', '["a.iris", "", {}, "", "", []]', "[" * 200_000],
    ids=["truncated", "wrong type", "deeply nested"],
)
def test_output_manifest_skips_corrupt_line(tmp_path, corrupt_line):
    (tmp_path / OUTPUT_MANIFEST_FILE_NAME).write_text(f"{corrupt_line}\n{VALID_LINE}")
    assert OutputManifest(tmp_path).get_entries("a.iris") == [VALID_ENTRY]


@given(st.lists(st.recursive(st.none() | st.just("x"), st.lists, max_leaves=3), max_size=6))
def test_output_manifest_returns_only_hashable_entries(tmp_path_factory, fields):
    directory = tmp_path_factory.getbasetemp() / "output_manifest"
    directory.mkdir(exist_ok=True)
    (directory / OUTPUT_MANIFEST_FILE_NAME).write_text(
        json.dumps(["a.iris", *fields]) + f"\n{VALID_LINE}"
    )
    assert VALID_ENTRY in set(OutputManifest(directory).get_entries("a.iris"))

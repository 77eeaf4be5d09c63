"""The listing of samples, and the change log."""

import copy
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from osiriskit import Gallery, Template
from osiriskit.gallery import pagination
from osiriskit.gallery.storage import page
from tests.gallery.maintenance.helpers import TEMPLATES, UNUSUAL_NAMES, list_ids, list_records
from tests.helpers import make_random_template


def test_list_returns_entries_with_id_date_and_quality(gallery, cli):
    first_record, *_ = records = gallery.list()
    assert first_record == ("person-0", "L", "")
    assert list_ids(gallery) == [1, 2, 3, 4, 5, 6]
    assert timedelta(0) <= datetime.now(UTC) - first_record.date < timedelta(minutes=1)
    assert [record.quality for record in records] == [
        template.planes.sum() % 101 for template in TEMPLATES[:6]
    ]
    assert copy.deepcopy(first_record).id == 1
    assert "id=1" in repr(first_record)
    date = first_record.date.isoformat().replace("+00:00", "Z")
    json_rows = cli("gallery", "list", "g.db", "--json").json
    assert json_rows[0] == first_record._asdict() | {
        "id": 1,
        "date": date,
        "quality": first_record.quality,
    }
    assert cli("gallery", "list", "g.db", "person-1", "--json").json == json_rows[2:4]
    lines = [text_line.split() for text_line in cli("gallery", "list", "g.db").out.splitlines()]
    assert lines[:2] == [
        page.SAMPLE_COLUMN_NAMES,
        ["person-0", "L", "1", date, str(first_record.quality)],
    ]
    gallery.remove("person-0", "person-1", "person-2")
    assert cli("gallery", "list", "g.db", "--json").json == []
    assert cli("gallery", "list", "g.db").out.split() == page.SAMPLE_COLUMN_NAMES


@pytest.mark.slow
@settings(max_examples=4)
@given(st.integers(0, 2**32), st.sampled_from([3, 300]))
def test_read_page_by_columns_equals_rows(tmp_path_factory, seed, subject_count):
    rng, directory = np.random.default_rng(seed), tmp_path_factory.mktemp("g")
    names = UNUSUAL_NAMES + [f"s{index}" for index in range(subject_count)]
    (template_path := directory / "é \udcff.iris").write_bytes(TEMPLATES[0].to_bytes())
    planes = rng.integers(0, 256, (600, *TEMPLATES[0].planes.shape), np.uint8)
    sources = [
        template_path,
        *(
            Template(TEMPLATES[0].scheme, template_planes)
            for template_planes in planes[: rng.integers(500, 600)]
        ),
    ]
    with pytest.MonkeyPatch.context() as patch, Gallery(directory / "g.db") as gallery:
        patch.setattr(pagination, "_PAGE_SLOT_COUNT", 256)
        labeled_sources = [
            (source, names[rng.integers(len(names))], rng.choice([*"LR "])) for source in sources
        ]
        gallery.enroll_all(labeled_sources, bulk=True, force=True)
        gallery.remove_samples(*rng.choice(np.arange(2, 500), 30), *range(260, 495))
        with pytest.MonkeyPatch.context() as inner_patch:
            inner_patch.setattr(page.Page, "from_rows", None)
            records_by_columns = list_records(gallery)
        patch.setattr(page, "_read_page_by_columns", lambda *_: None)
        assert records_by_columns == list_records(gallery)
        assert len(records_by_columns) == len(gallery)


def test_list_command_escapes_unusual_names(cli, tmp_path):
    with Gallery(tmp_path / "g.db") as gallery:
        gallery.enroll_all(
            (template, name, "")
            for template, name in zip(TEMPLATES, [*UNUSUAL_NAMES, "\x1b[2J漢"], strict=False)
        )
    text = cli("gallery", "list", "g.db").out
    assert text.count("\n") == len(UNUSUAL_NAMES) + 2
    assert "\x1b" not in text
    assert [row["subject"] for row in cli("gallery", "list", "g.db", "--json").json][
        :-1
    ] == UNUSUAL_NAMES


def test_records_does_not_block_removal(gallery, monkeypatch, rng):
    monkeypatch.setattr(pagination, "_PAGE_SLOT_COUNT", 256)
    gallery.enroll_all(
        ((make_random_template(rng), f"s{index}", "") for index in range(260)), bulk=True
    )
    next(records := gallery.records())
    assert gallery.remove("s259") == 1
    assert [*records][-1].subject == "s258"


def test_log_lists_changes_without_names(gallery, cli):
    gallery.enroll(TEMPLATES[0], "person-0", "R", correct_side=True, allow="subject_mismatch")
    gallery.remove("person-1")
    expected = [("create", 0), ("enroll", 6), ("correct side", 1), ("remove", 2)]
    assert [change[1:] for change in gallery.log()] == expected
    json_rows = cli("gallery", "log", "g.db", "--json").json
    assert [datetime.fromisoformat(row["time"]) for row in json_rows] == [
        c.time for c in gallery.log()
    ]
    assert "person" not in cli("gallery", "log", "g.db").out

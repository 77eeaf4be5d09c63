"""Erased subjects stay erased through a restore, and removal scales linearly."""

import numpy as np
import pytest

from osiriskit import Gallery, Pipeline, Workers
from osiriskit.errors import DamagedError, InvalidInputError, NotFoundError
from osiriskit.gallery.session import GallerySession
from osiriskit.gallery.storage.database import Database
from osiriskit.gallery.storage.shards import ShardTable
from tests.gallery.storage_helpers import (
    execute_sql,
    make_search_patterns,
    unpack_stored_gallery,
)
from tests.helpers import make_noisy_copy, make_random_template

RNG = np.random.default_rng(0)
ANN, BOB, CY = (make_random_template(RNG) for _ in range(3))
ANN_2, ANN_3 = make_noisy_copy(RNG, ANN), make_noisy_copy(RNG, ANN)


@pytest.fixture
def gallery(tmp_path):
    """Samples 1 and 2 are Ann's, and sample 3 is Bob's."""
    with Gallery(tmp_path / "g.db", workers=Workers(1)) as gallery:
        gallery.enroll_all([(ANN, "ann-name", "L"), (ANN_2, "ann-name", "L"), (BOB, "bob", "L")])
        yield gallery


@pytest.fixture
def backup_path(gallery, tmp_path):
    gallery.backup(tmp_path / "backup.db")
    return tmp_path / "backup.db"


def list_subjects(gallery):
    return [record.subject for record in gallery.list()]


def destroy_header(path):
    path.write_bytes(bytes(4096) + path.read_bytes()[4096:])


def corrupt_counts(path):
    execute_sql(path, "UPDATE counts SET slots = 1")


def corrupt_index(path):
    execute_sql(path, "UPDATE shards SET subjects = zeroblob(length(subjects))")


def keep_intact(_):
    pass


all_corruptions = pytest.mark.parametrize(
    "corrupt", [keep_intact, corrupt_index, corrupt_counts, destroy_header]
)


@all_corruptions
def test_restore_leaves_out_erased_subject(gallery, backup_path, corrupt):
    gallery.remove("ann-name")
    corrupt(gallery.path)
    contents = gallery.restore(backup_path, force=True)
    assert list_subjects(gallery) == ["bob"]
    assert contents.samples == 1
    assert gallery.check().samples == 1
    assert contents.subjects == 1
    assert not any(
        pattern in gallery.path.read_bytes() for pattern in make_search_patterns(ANN, "ann-name")
    )


@all_corruptions
def test_restore_recognizes_subject_by_samples_removed_earlier(gallery, backup_path, corrupt):
    gallery.enroll(ANN_3, "ann-name", "L")
    gallery.remove_samples(1, 2)
    gallery.remove("ann-name")
    corrupt(gallery.path)
    gallery.restore(backup_path, force=True)
    assert list_subjects(gallery) == ["bob"]


@all_corruptions
def test_restore_returns_single_removed_sample(gallery, backup_path, corrupt):
    gallery.remove_samples(1)
    corrupt(gallery.path)
    assert gallery.restore(backup_path, force=True).samples == 3


@all_corruptions
def test_restore_keeps_subject_who_enrolled_again(gallery, backup_path, corrupt):
    gallery.remove("ann-name")
    gallery.enroll(ANN, "ann-name", "L")
    gallery.backup(backup_path)
    corrupt(gallery.path)
    gallery.restore(backup_path, force=True)
    assert list_subjects(gallery) == ["bob", "ann-name"]


@pytest.mark.parametrize("corrupt", [keep_intact, corrupt_index])
def test_restore_keeps_subject_whose_duplicate_was_erased(gallery, backup_path, corrupt):
    gallery.enroll_all([(BOB, "duplicate", "L")], bulk=True)
    gallery.backup(backup_path)
    gallery.remove("duplicate")
    corrupt(gallery.path)
    gallery.restore(backup_path, force=True)
    assert list_subjects(gallery) == ["ann-name", "ann-name", "bob"]


def test_restore_treats_removal_of_last_sample_as_erasure(gallery, backup_path):
    gallery.remove_samples(3)
    gallery.restore(backup_path)
    assert list_subjects(gallery) == ["ann-name", "ann-name"]


def test_restore_keeps_digests_of_subjects_that_backup_lacks(gallery, backup_path, tmp_path):
    gallery.enroll(CY, "cy")
    gallery.backup(tmp_path / "later.db")
    gallery.remove("cy")
    gallery.restore(backup_path)
    gallery.restore(tmp_path / "later.db", force=True)
    assert "cy" not in list_subjects(gallery)


def test_restore_command_includes_erased_subjects_only_on_request(gallery, backup_path, cli):
    assert cli("gallery", "remove", "g.db", "ann-name", "--json").json == {"erased": 2}
    result = cli("gallery", "restore", "g.db", backup_path, "--force")
    assert result.out == "Restored 1 sample of 1 subject.\n"
    assert "Left out 2 samples of 1 subject erased after the backup; --include-erased" in result.err
    assert cli("gallery", "restore", "g.db", backup_path, "--include-erased").code == 0
    assert len(gallery) == 3
    destroy_header(gallery.path)
    assert gallery.restore(backup_path, force=True).samples == 3


@pytest.mark.parametrize("name", ["1-gallery.db.gz", "2-gallery.db.gz"])
def test_restore_of_old_format_leaves_out_erased_subject(tmp_path, name):
    with Gallery(unpack_stored_gallery(name, tmp_path)) as gallery:
        gallery.backup(tmp_path / "backup.db")
        gallery.remove("a")
        assert gallery.restore(tmp_path / "backup.db").samples == 0
        assert gallery.check().format == 3


def test_find_erased_templates_reports_only_erased_subjects(gallery):
    gallery.remove_samples(1)
    gallery.remove("bob")
    planes = np.stack([template.planes for template in (ANN, ANN_2, BOB, CY)])
    session = GallerySession(Database(gallery.path), Pipeline(), Workers(1))
    is_erased = session.run_read_transaction(lambda store: store.find_erased_templates(planes))
    assert is_erased.tolist() == [False, False, True, False]


@pytest.mark.parametrize(
    "statement",
    [
        "DELETE FROM tombstones",
        "UPDATE tombstones SET record = zeroblob(32)",
        "UPDATE tombstone_count SET row_count = 0",
        "UPDATE metadata SET record = zeroblob(12) WHERE slot = 0",
        "DELETE FROM metadata WHERE slot = 0",
    ],
)
def test_check_detects_corrupt_tables_of_format_3(gallery, statement):
    gallery.remove("bob")
    execute_sql(gallery.path, statement)
    with pytest.raises(DamagedError):
        gallery.check()


def test_remove_scans_index_a_constant_number_of_times(gallery, monkeypatch):
    names = [f"subject-{index}" for index in range(50)]
    gallery.enroll_all([(CY, name, "L") for name in names], bulk=True)
    scans, read_subject_ids = [], ShardTable.read_subject_ids
    monkeypatch.setattr(
        ShardTable,
        "read_subject_ids",
        lambda *arguments: scans.append(arguments) or read_subject_ids(*arguments),
    )
    assert gallery.remove(*names) == 50
    assert 1 <= len(scans) <= 3


def test_remove_erases_nothing_if_one_subject_is_missing(gallery):
    with pytest.raises(NotFoundError, match="nobody"):
        gallery.remove("bob", "nobody")
    assert len(gallery) == 3


def test_remove_samples_rejects_bool(gallery):
    with pytest.raises(InvalidInputError, match="True"):
        gallery.remove_samples(True)
    assert len(gallery) == 3

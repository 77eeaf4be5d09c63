"""Merge, restore, sample removal and the migration, under kills, a full disk and other writers."""

import pytest

from tests.gallery.storage_helpers import PROGRAM_ENVIRONMENT
from tests.helpers import run_program

pytestmark = pytest.mark.slow

OPERATIONS = "merge", "restore", "remove", "migrate"


def assert_atomic_under_fault(directory, fault, operation):
    result = run_program(
        "interrupt_maintenance", directory, fault, operation, env=PROGRAM_ENVIRONMENT
    )
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("operation", [*OPERATIONS, "restore-corrupt"])
def test_gallery_maintenance_is_atomic_under_kills(tmp_path, operation):
    assert_atomic_under_fault(tmp_path, "kill", operation)


@pytest.mark.parametrize("operation", [*OPERATIONS, "restore-corrupt"])
def test_gallery_maintenance_is_atomic_on_full_disk(tmp_path, operation):
    assert_atomic_under_fault(tmp_path, "full-disk", operation)


@pytest.mark.parametrize("operation", OPERATIONS)
def test_gallery_maintenance_is_atomic_during_enrollment_and_backup(tmp_path, operation):
    assert_atomic_under_fault(tmp_path, "writer", operation)

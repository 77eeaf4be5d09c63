from contextlib import suppress

import numpy as np
import pytest

from osiriskit.datasets import Dataset, PairList
from osiriskit.datasets.inputs import collect_samples
from osiriskit.errors import InvalidInputError
from tests.io.locks import hold_write_lock, is_locked


def test_dataset_load_copies_reused_frame_buffer():
    def read_camera():
        frame = np.empty((4, 4), np.uint8)
        for subject in range(3):
            frame[:] = subject
            yield frame, str(subject), "L"

    samples = Dataset.load(read_camera()).samples
    assert [sample.content[0, 0] for sample in samples] == [0, 1, 2]


@pytest.mark.parametrize("source", [None, 5, b"manifest.csv"])
def test_dataset_load_rejects_invalid_source(source):
    with pytest.raises(InvalidInputError, match="expected a path or an iterable"):
        Dataset.load(source)


def test_pair_list_of_rejects_odd_name_count():
    with pytest.raises(InvalidInputError, match="even length, got 3"):
        PairList.of(["a", "b", "c"])


def test_dataset_scans_keep_database_lock(tmp_path):
    (tmp_path / "ann_L_1.png").touch()
    (tmp_path / "pairs.txt").write_text("ann_L_1 ann_L_1\n")
    with hold_write_lock(database_path := tmp_path / "people.db"):
        Dataset.load(tmp_path)
        collect_samples([tmp_path])
        PairList.read(tmp_path / "pairs.txt").find_files()
        with suppress(InvalidInputError):
            Dataset.load(database_path)
        assert is_locked(database_path)

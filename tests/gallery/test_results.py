"""The truth values of results, and the arguments of searches."""

import numpy as np
import pytest

from osiriskit import Gallery
from osiriskit.errors import InvalidInputError
from tests.helpers import make_noisy_copy, make_random_template

LEFT, RIGHT, IMPOSTOR_LEFT, IMPOSTOR_RIGHT = (
    make_random_template(np.random.default_rng(seed)) for seed in range(4)
)


@pytest.fixture
def gallery(tmp_path):
    with Gallery(tmp_path / "g.db") as gallery:
        gallery.enroll_all([(LEFT, "ann", "L"), (RIGHT, "ann", "R")])
        yield gallery


def test_verify_is_true_only_for_match(gallery):
    assert gallery.verify(LEFT, "ann")
    assert gallery.verify(LEFT, "ann", RIGHT)
    assert not gallery.verify(IMPOSTOR_LEFT, "ann")
    assert not gallery.verify(IMPOSTOR_LEFT, "ann", IMPOSTOR_RIGHT)


def test_identify_is_true_only_for_match(gallery):
    results = gallery.identify_all([LEFT, IMPOSTOR_LEFT, "absent.png"])
    assert list(map(bool, results)) == [True, False, False]


def test_enroll_all_is_true_only_without_refusals(gallery):
    assert gallery.enroll_all([(IMPOSTOR_LEFT, "bob", "L")])
    assert not gallery.enroll_all([(IMPOSTOR_RIGHT, "cy", "L"), (LEFT, "di", "L")])


def test_dedupe_is_true_only_with_pairs(gallery):
    assert not gallery.dedupe()
    gallery.enroll(make_noisy_copy(np.random.default_rng(9), LEFT), "bob", allow="duplicate")
    assert gallery.dedupe()
    assert gallery.dedupe().pairs[0]


def test_identify_all_accepts_iterator(gallery):
    results = gallery.identify_all(iter([IMPOSTOR_LEFT, LEFT]))
    assert [result.subject for result in results] == [None, "ann"]


@pytest.mark.parametrize(
    "probe", ["eye.png", b"bytes", LEFT, np.zeros((8, 8), np.uint8), np.zeros((8, 8, 3), np.uint8)]
)
def test_identify_all_rejects_single_source(gallery, probe):
    with pytest.raises(InvalidInputError, match="`probes` must be an iterable of sources"):
        gallery.identify_all(probe)


def test_identify_works_after_close(gallery):
    gallery.close()
    assert gallery.identify(LEFT).subject == "ann"


def test_identify_reports_reason_code(gallery):
    result = gallery.identify(LEFT, LEFT)
    assert result.to_dict()["reason_code"] == "same_eye_twice"
    assert not result

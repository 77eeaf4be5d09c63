"""Fixtures of the maintenance tests."""

import numpy as np
import pytest

from osiriskit import Gallery, Template, Workers
from osiriskit.gallery.enrollment import sample_encoding
from tests.gallery.maintenance.helpers import TEMPLATES


@pytest.fixture(autouse=True)
def template_qualities(monkeypatch):
    """Give every template a quality score that depends on its bits."""
    pending_sample_type = sample_encoding.PendingSample

    def make_scored_sample(entry, template, quality, date=None, advice=None):
        if date is not None:  # a sample of another gallery keeps its stored quality
            return pending_sample_type(entry, template, quality, date, advice)
        is_template = isinstance(template, Template)
        return pending_sample_type(
            entry, template, int(template.planes.sum()) % 101 if is_template else None
        )

    monkeypatch.setattr(sample_encoding, "PendingSample", make_scored_sample)


@pytest.fixture
def gallery(tmp_path):
    """A gallery of three subjects, with both eyes."""
    with Gallery(tmp_path / "g.db", workers=Workers(1)) as gallery:
        gallery.enroll_all(
            (TEMPLATES[index], f"person-{index // 2}", "LR"[index % 2]) for index in range(6)
        )
        yield gallery


@pytest.fixture
def rng():
    return np.random.default_rng(100)

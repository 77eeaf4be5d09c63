"""A `Gallery` takes all of its settings from a `Pipeline`."""

import numpy as np
import pytest

from osiriskit import Gallery, Pipeline
from osiriskit.errors import InvalidInputError, MismatchError
from tests.helpers import make_noisy_copy, make_random_template, render_image


def encode_gradient_signs(strip):
    intensities = strip.image.astype(int)
    return np.stack([np.roll(intensities, shift, 1) > intensities for shift in (4, 8)])


def encode_column_means(strip):
    return strip.image.mean(axis=0)


def test_gallery_uses_pipeline_profile(tmp_path):
    with Gallery(tmp_path / "g.db", Pipeline("dense")) as gallery:
        gallery.enroll(render_image(), "ann")
    with Gallery(tmp_path / "g.db") as gallery:
        assert gallery.identify(Pipeline("dense").encode(render_image())).subject == "ann"


def test_gallery_uses_pipeline_threshold(tmp_path):
    rng = np.random.default_rng(0)
    template = make_random_template(rng)
    with Gallery(tmp_path / "g.db", Pipeline(threshold=0.01)) as gallery:
        gallery.enroll(template, "ann")
        result = gallery.identify(make_noisy_copy(rng, template, flips=0.33))
    assert result.threshold == 0.01
    assert result.decision == "no match"


def test_gallery_uses_pipeline_encoder(tmp_path):
    pipeline = Pipeline(encoder=encode_gradient_signs, threshold=0.35)
    enrolled_image, probe_image = render_image(1, seed=1), render_image(1, seed=2)
    with Gallery(tmp_path / "g.db", pipeline) as gallery:
        assert gallery.enroll_all([(enrolled_image, "ann", "L"), (render_image(2), "bob", "L")])
    with Gallery(tmp_path / "g.db", pipeline) as gallery:
        result = gallery.identify(probe_image)
        assert gallery.identify(render_image(3)).decision == "no match"
    assert result.subject == "ann"
    assert result.candidates[0].distance == pipeline.match(probe_image, enrolled_image).distance


def test_gallery_requires_its_custom_encoder_for_images(tmp_path):
    with Gallery(tmp_path / "g.db", Pipeline(encoder=encode_gradient_signs)) as gallery:
        gallery.enroll(render_image(), "ann")
    with Gallery(tmp_path / "g.db") as gallery, pytest.raises(MismatchError, match="encoder"):
        gallery.identify(render_image())


@pytest.mark.parametrize(
    ("name", "value"), [("threshold", 0), ("fmr", 1e-6), ("kernels", "stock"), ("contours", ".")]
)
def test_gallery_rejects_setting_with_pipeline(tmp_path, name, value):
    with pytest.raises(InvalidInputError, match=f"`{name}` has no effect when `profile` is a Pi"):
        Gallery(tmp_path / "g.db", Pipeline(), **{name: value})


def test_gallery_rejects_embedding_encoder(tmp_path):
    with pytest.raises(InvalidInputError, match="produces embeddings"):
        Gallery(tmp_path / "g.db", Pipeline(encoder=encode_column_means))


def test_gallery_rejects_custom_matcher(tmp_path):
    with pytest.raises(InvalidInputError, match="Hamming distance"):
        Gallery(tmp_path / "g.db", Pipeline(matcher=lambda probe, reference: 0.0))

"""Sources, replaceable stages, and how the profile is resolved."""

import io
import json
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from osiriskit import (
    Encoder,
    Gallery,
    IrisError,
    KernelBank,
    Pipeline,
    Points,
    Strip,
    Template,
    Workers,
    compare,
    evaluate,
    normalize,
    segment,
)
from osiriskit.errors import MismatchError
from tests.helpers import STORED, make_random_template, render_image

EYE_IMAGE, GENUINE_IMAGE, IMPOSTOR_IMAGE = (
    render_image(seed=1),
    render_image(seed=2, rotation=6),
    render_image(2),
)


def test_compare_identifies_in_memory_sources_by_content():
    template, file = Pipeline("dense").encode(EYE_IMAGE), io.BytesIO()
    Image.fromarray(EYE_IMAGE).save(file, "png")
    for source in file.getvalue(), file.getbuffer(), Image.open(file), template.to_bytes():
        assert compare(source, template.to_bytes()).hamming == 0
    for invalid_source in b"", b"neither", 7:
        with pytest.raises(IrisError):
            compare(invalid_source, template)


def test_match_command_accepts_a_template_with_any_suffix(cli, tmp_path):
    for name, image in ("a.tpl", EYE_IMAGE), ("b.txt", GENUINE_IMAGE):
        Pipeline("dense").encode(image).save(name)
    (tmp_path / "pairs.csv").write_text("a.tpl,b.txt\n")
    single_match = cli("match", "a.tpl", "b.txt", "--json").json
    assert (
        cli("match", "--pairs", "pairs.csv", "--json").json[0]["distance"]
        == single_match["distance"]
    )
    assert cli("gallery", "enroll", "g.db", "a.tpl", "b.txt", "--subject", "a").code == 0


def test_compare_is_symmetric_for_equal_schemes():
    stored_pair = STORED / "1-standard-bits-labelled-dense.iris", STORED / "1-standard.iris"
    encoded_pair = (
        Pipeline("dense", kernels="stock", points="stock").encode(EYE_IMAGE),
        Pipeline().encode(GENUINE_IMAGE),
    )
    for probe, reference in stored_pair, encoded_pair:
        assert compare(probe, reference).decision == "match"
        assert compare(reference, probe).decision == "match"


def test_compare_treats_unnormalized_illumination_as_another_scheme():
    unnormalized_template = Encoder().encode(normalize(EYE_IMAGE, segment(EYE_IMAGE), even=False))
    with pytest.raises(MismatchError, match="normalization"):
        compare(unnormalized_template, Pipeline().encode(EYE_IMAGE))
    assert compare(EYE_IMAGE, Template.from_bytes(unnormalized_template.to_bytes())).hamming == 0


@pytest.mark.parametrize("settings", [{}, {"profile": "dense"}, {"points": "dense"}])
def test_pipeline_scales_points_and_rotation_range_to_the_strip(settings):
    pipeline = Pipeline(strip_shape=(128, 1024), **settings)
    rows, columns = pipeline.profile.scheme.points.positions.T
    assert rows.max() > 90
    assert columns.max() > 1000
    templates = pipeline.encode(render_image(seed=2, rotation=40)), pipeline.encode(EYE_IMAGE)
    assert pipeline.match(*templates).rotation_deg == pytest.approx(40, abs=1.5)
    assert compare(*templates) == pipeline.match(*templates)


def test_pipeline_does_not_scale_points_under_osiris_profile():
    points = Pipeline("osiris", strip_shape=(128, 1024)).profile.scheme.points
    assert np.array_equal(points.positions, Points.load().positions)


@given(st.integers(1, 512), st.integers(1, 4096))
def test_points_scaled_to_preserves_relative_positions(row_count, column_count):
    default_points = Points.load()
    positions = default_points.scaled_to((row_count, column_count)).positions
    assert np.allclose(
        positions.max(0),
        default_points.positions.max(0) * [row_count / 64, column_count / 512],
        atol=5,
    )


def test_compare_accepts_a_profile_with_integers_written_as_floats(tmp_path):
    fields = json.loads((STORED / "1-profile.json").read_text())
    fields["rule"] |= {"reach": 64.0, "step": 2.0, "shift_masks": 1}
    (tmp_path / "p.json").write_text(json.dumps(fields))
    expected = compare(EYE_IMAGE, GENUINE_IMAGE, STORED / "1-profile.json")
    assert compare(EYE_IMAGE, GENUINE_IMAGE, tmp_path / "p.json") == expected


def test_template_load_reads_the_largest_template(tmp_path):
    points = Points.grid(range(512), [0], (512, 4096))
    scheme = Pipeline(kernels=KernelBank([[[1, -1]]] * 64), points=points).profile.scheme
    Template(scheme, np.zeros(scheme.planes_shape, np.uint8)).save(tmp_path / "a.iris")
    assert Template.load(tmp_path / "a.iris").planes.nbytes > 2**24


def normalize_with_clipping(image, segmentation, max_intensity=200):
    strip = normalize(image, segmentation)
    return Strip(np.minimum(strip.image, max_intensity), strip.mask)


def encode_ordinal(strip):
    return np.array([strip.image > np.roll(strip.image, step, 1) for step in (4, 8, 16)])


def compute_block_embedding(strip):
    return ((strip.image - 128.0) * strip.mask).reshape(8, 8, 16, 32).mean(axis=(1, 3)).ravel()


def compute_unaligned_distance(probe, reference):
    return float(np.mean(probe.code != reference.code))


STAGES = {
    "segmenter": {"segmenter": segment},
    "normalizer": {"normalizer": normalize_with_clipping},
    "bits": {"encoder": encode_ordinal},
    "bank": {"encoder": Encoder(KernelBank.load("learned"))},
    "embedding": {"encoder": compute_block_embedding},
    "matcher": {"matcher": compute_unaligned_distance},
}


@pytest.mark.parametrize("stage", STAGES)
def test_pipeline_uses_a_custom_stage_in_match_batches_and_evaluate(stage, tmp_path):
    pipeline = pickle.loads(pickle.dumps(Pipeline(**STAGES[stage])))
    images = [render_image(index // 2, seed=index) for index in range(6)]
    with Workers(2) as workers:
        serialized_templates = [
            template.to_bytes() for template in pipeline.encode_all(images, workers)
        ]
    assert pipeline.match(serialized_templates[0], images[1]) == pipeline.match(
        images[0], images[1]
    )
    result = evaluate(
        [(image, str(index // 2), "L") for index, image in enumerate(images)], pipeline
    )
    assert result.eer == 0
    assert result.metrics()["impostor_pairs"] == 12
    assert (pipeline.threshold is None) == (stage not in ("segmenter", "bank"))


def test_compare_rejects_templates_of_different_custom_normalizers():
    normalizers = (
        normalize_with_clipping,
        lambda *arguments: normalize_with_clipping(*arguments, max_intensity=150),
        None,
    )
    custom_template, other_custom_template, default_template = (
        Pipeline(normalizer=normalizer).encode(EYE_IMAGE) for normalizer in normalizers
    )
    assert (
        Pipeline(normalizer=lambda *arguments: normalize_with_clipping(*arguments))
        .match(EYE_IMAGE, custom_template)
        .hamming
        == 0
    )
    for source in other_custom_template, default_template, EYE_IMAGE:
        with pytest.raises(MismatchError):
            compare(source, custom_template)


@pytest.mark.slow
def test_pipeline_reuses_thresholds_measured_for_a_custom_encoder(eyes, tmp_path):
    evaluate(eyes, Pipeline(encoder=encode_ordinal)).save(tmp_path, images=False)
    pipeline = Pipeline(tmp_path / "profile.json", encoder=encode_ordinal)
    assert pipeline.match(EYE_IMAGE, EYE_IMAGE).decision == "match"
    assert pipeline.match(EYE_IMAGE, IMPOSTOR_IMAGE).decision == "no match"


@pytest.mark.parametrize("stage", ["segmenter", "normalizer", "encoder", "matcher"])
def test_pipeline_rejects_a_custom_stage_with_the_wrong_return_type(stage):
    with pytest.raises(IrisError, match=f"{stage}`? must (give|return)"):
        Pipeline(**{stage: lambda *_: 7}).match(EYE_IMAGE, GENUINE_IMAGE)


def test_gallery_accepts_templates_of_an_unavailable_bank(tmp_path):
    scheme = Pipeline(kernels=KernelBank([[[1, -1]]])).profile.scheme
    template = make_random_template(np.random.default_rng(0), scheme)
    with Gallery(tmp_path / "g.db", threshold=0.2) as gallery:
        gallery.enroll(template, "a")
        assert gallery.identify(template).subject == "a"


def test_process_returns_every_stage_of_an_image():
    (result,) = Pipeline().process(EYE_IMAGE)
    assert np.array_equal(result.image, EYE_IMAGE)
    assert np.array_equal(result.segmentation.mask, segment(EYE_IMAGE).mask)
    assert np.array_equal(result.strip.image, normalize(EYE_IMAGE, segment(EYE_IMAGE)).image)
    assert np.array_equal(
        result.template.planes,
        Encoder(KernelBank.load("stock"), Points.load("stock")).encode(result.strip).planes,
    )


def test_process_returns_both_eyes_by_side():
    results = Pipeline().process(np.hstack([EYE_IMAGE, IMPOSTOR_IMAGE]))
    decisions = {
        result.side: compare(result.template, GENUINE_IMAGE).decision for result in results
    }
    assert decisions == {"L": "no match", "R": "match"}


def test_process_starts_at_the_stage_of_a_template():
    template = Pipeline().encode(EYE_IMAGE)
    (result,) = Pipeline().process(template)
    assert result.template is template
    assert result.strip is None

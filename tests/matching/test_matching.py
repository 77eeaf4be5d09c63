"""The first-pass matcher, and the scores that each interface reports."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from osiriskit import IrisError, KernelBank, Pipeline, Points, Template, compare
from osiriskit.encoding.scheme import Scheme
from osiriskit.errors import InvalidInputError, MismatchError
from osiriskit.matching import hamming
from osiriskit.matching.hamming_parameters import HammingParameters
from osiriskit.matching.packed_codes import interleave_codes, pack_unrotated_codes
from tests.helpers import (
    compute_reference_scores,
    make_noisy_copy,
    make_random_template,
    read_csv_rows,
    render_image,
)


@pytest.mark.slow
@pytest.mark.parametrize("carry_save", [False, True])
@given(st.integers(0, 2**32), st.sampled_from([1, 6, 7]), st.booleans())
def test_first_pass_matcher_matches_reference(carry_save, seed, kernel_count, shift_masks):
    rng = np.random.default_rng(seed)
    shape = 5, int(rng.integers(8, 90))
    points = Points(rng.integers(0, shape, (rng.integers(1, 200), 2)), shape)
    scheme = Scheme("smooth-1", "any", kernel_count, points)
    parameters = HammingParameters(
        int(rng.integers(0, 12)), int(rng.integers(1, 4)), shift_masks, *rng.random(5) * 0.5 + 1e-3
    )
    probe, *reference_templates = (
        make_random_template(rng, scheme, rng.random()) for _ in range(19)
    )
    matcher = hamming.FirstPassMatcher(scheme, parameters)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(hamming, "_CARRY_SAVE", carry_save)
        references = interleave_codes(
            pack_unrotated_codes(
                scheme, np.stack([template.planes for template in reference_templates])
            )
        )
        scores = matcher.compute_scores(matcher.pack_probes(probe.planes[None]), references)[:, 0]
    for reference_template, score in zip(reference_templates, scores.T, strict=False):
        expected_scores = compute_reference_scores(probe, reference_template, parameters)
        assert score[0] == pytest.approx(
            min(expected_scores)[0] if expected_scores else np.inf, abs=1e-6
        )
        assert not expected_scores or any(
            np.allclose(score, expected, atol=1e-6) for expected in expected_scores
        )


def test_osiris_profile_reproduces_scores_to_six_digits(reference):
    for bank in "stock", "uneven":
        pipeline = Pipeline("osiris", kernels=reference / f"filters-{bank}.txt")
        for line in (reference / bank / "scores.txt").read_text().splitlines():
            *names, score = line.split()
            for name in names:
                mask = f"{name[:2]}_mano.bmp"
                (reference / bank / mask).write_bytes((reference / "stock" / mask).read_bytes())
            codes = (reference / bank / f"{name[:2]}_code.bmp" for name in names)
            assert pipeline.match(*codes).distance == float(score)


@pytest.mark.parametrize("profile", ["standard", "dense", "osiris"])
@pytest.mark.parametrize("rotation_deg", [5, -5])
def test_match_reports_rotation_angle(profile, rotation_deg):
    match = Pipeline(profile).match(
        render_image(rotation=rotation_deg, seed=1), render_image(seed=2)
    )
    assert match.decision == "match"
    assert match.rotation_deg == pytest.approx(rotation_deg, abs=1)


def test_compare_skips_pair_with_insufficient_overlap():
    rng = np.random.default_rng(0)
    template = make_random_template(rng)
    masked_template = Template.from_bits(
        template.scheme, template.code, rng.random(template.mask.shape) < 0.02
    )
    match = compare(masked_template, template)
    assert match.decision == "not compared"
    assert match.distance is None
    assert compare(make_noisy_copy(rng, template), template).decision == "match"


def test_compare_leaves_custom_bank_undecided_and_rejects_mixed_banks():
    bank = KernelBank([k[:, ::-1] for k in KernelBank.load().kernels][:4])
    custom_template = Pipeline(kernels=bank).encode(render_image())
    assert compare(custom_template, custom_template).decision == "undecided"
    assert compare(custom_template, custom_template, threshold=0.3).decision == "match"
    with pytest.raises(MismatchError, match="other kernels"):
        compare(custom_template, Pipeline().encode(render_image()))
    with pytest.raises(MismatchError, match="`kernels`"):
        compare(render_image(), custom_template)
    with pytest.raises(IrisError, match="no false match rates"):
        compare(custom_template, custom_template, fmr=1e-3)


@pytest.mark.parametrize("profile", ["standard", "dense", "osiris"])
def test_match_scores_are_equal_across_interfaces(cli, eyes, tmp_path, profile):
    probe_path, reference_path = eyes / "001_L_01.png", eyes / "001_L_02.png"
    expected = Pipeline(profile).match(probe_path, reference_path)
    assert cli("encode", probe_path, reference_path, "-o", ".", "--profile", profile).code == 0
    pairs = (
        ("001_L_01.iris", "001_L_02.iris"),
        (probe_path, "001_L_02.iris"),
        ("001_L_01.iris", reference_path),
    )
    (tmp_path / "pairs.csv").write_text("".join(f"{x},{y}\n" for x, y in pairs))
    assert cli("match", "--pairs", "pairs.csv", "-o", "scores.csv").code == 0
    cli("gallery", "enroll", "g.db", "001_L_02.iris", "--subject", "1")
    results = [cli("match", *pair, "--json").json for pair in pairs] + read_csv_rows(
        tmp_path / "scores.csv"
    )
    results += [cli("match", probe_path, reference_path, "--profile", profile, "--json").json]
    results += [cli("gallery", "verify", "g.db", "1", probe_path, "--json").json]
    results += cli("gallery", "identify", "g.db", probe_path, "--json").json[0]["candidates"]
    assert len(results) == 9
    for result in results:
        for key in "distance", "hamming", "rotation_deg", "bits":
            assert float(result[key]) == getattr(expected, key)
        assert result["decision"] == "match"


def test_match_reports_low_fmr_threshold_as_extrapolated(cli, eyes):
    assert Pipeline(fmr=1e-9).threshold < Pipeline().threshold < Pipeline(fmr=1e-3).threshold
    pair = eyes / "001_L_01.png", eyes / "001_L_02.png"
    assert "extrapolated" in cli("match", *pair, "--fmr", "1e-9").err
    assert "extrapolated" not in cli("match", *pair, "--fmr", "1e-4").err


@pytest.mark.parametrize("nominal_shift", [1e-320, 0, -1, np.nan])
def test_hamming_parameters_reject_tiny_nominal_shift(nominal_shift):
    with pytest.raises(InvalidInputError, match=r"rule\.usual_shift must be at least 1e-06"):
        HammingParameters(10, 1, True, 0.5, 0.5, 0.1, nominal_shift=nominal_shift)

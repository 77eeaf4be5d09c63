import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from osiriskit import Encoder, KernelBank, Pipeline, Points, Strip
from osiriskit._compute import progress
from osiriskit._compute.workers import Workers
from osiriskit.learn import checkpoints
from osiriskit.learn.kernels import triplet_loss
from osiriskit.learn.kernels.job import learn_kernels
from osiriskit.learn.kernels.layer import KernelLayer
from osiriskit.learn.kernels.strip_dataset import StripDataset
from tests.helpers import read_csv_rows, render_image

pytestmark = pytest.mark.slow


def make_random_strips(rng, eye_count, images_per_eye):
    images = rng.integers(0, 256, (eye_count * images_per_eye, 64, 512), np.uint8)
    return StripDataset(
        images,
        rng.random(images.shape) < 0.7,
        np.arange(eye_count) * images_per_eye,
        np.full(eye_count, images_per_eye),
    )


@given(
    st.integers(0, 2**32),
    st.sampled_from(["repeat", "wrap"]),
    st.integers(1, 9),
    st.integers(0, 99),
)
def test_kernel_layer_matches_the_encoder_responses(seed, padding, step, shift):
    rng = np.random.default_rng(seed)
    bank = KernelBank([rng.normal(size=rng.integers(1, 14, 2)) for _ in range(3)])
    points = Points(rng.integers(0, [20 // step, 60 // step], (12, 2)) * step + 1, (21, 61))
    images = rng.integers(0, 256, (2, 21, 61), np.uint8)
    layer = KernelLayer(bank.kernels, points, padding, has_unit_norm=False)
    rows, columns = points.positions.T
    expected = [
        Encoder(bank, points, padding).responses(strip_image)[:, rows, (columns + shift) % 61]
        for strip_image in images
    ]
    assert np.allclose(
        layer(layer.extract_windows(images, shift)).detach() * 255, expected, atol=0.02
    )


def test_triplet_loss_and_mining_match_the_published_formulas():
    rng = np.random.default_rng(0)
    strips = make_random_strips(rng, 10, 1)
    strips = StripDataset(
        np.repeat(strips.images, 2, 0),
        np.repeat(strips.masks, 2, 0),
        strips.eye_offsets * 2,
        strips.image_counts * 2,
    )
    layer = KernelLayer(KernelBank.load().kernels, Points.load(), "wrap", has_unit_norm=False)
    rows, columns = Points.load().positions.T
    responses = np.array(
        [
            Encoder(row_padding="wrap").responses(strip_image)[:, rows, columns]
            for strip_image in strips.images
        ]
    )
    features, masks = 1 / (1 + np.exp(-responses / 255)), strips.masks[:, rows, columns]

    def compute_distance(probe_index, reference_index):
        differences = np.abs(features[probe_index] - features[reference_index])
        return differences[:, masks[probe_index] & masks[reference_index]].mean()

    triplets = triplet_loss.mine_triplets(layer, strips, rng)
    candidate_indices = [image for image in range(20) if image // 2 not in triplets[:, 0] // 2]
    assert len(triplets) == 5
    assert len(candidate_indices) == 10
    assert triplet_loss.get_batch_size(500) == 64
    for anchor, positive, negative in triplets:
        assert anchor != positive
        assert anchor // 2 == positive // 2
        min_distance = min(compute_distance(anchor, index) for index in candidate_indices)
        assert compute_distance(anchor, negative) == pytest.approx(min_distance)
    expected = np.mean(
        [
            np.log(1 + np.exp(compute_distance(a, p) - compute_distance(a, candidate_index)))
            for a, p, candidate_index in triplets
        ]
    )
    assert triplet_loss.compute_triplet_loss(layer, strips, triplets).item() == pytest.approx(
        expected, abs=1e-5
    )


@pytest.mark.parametrize("aligns_by_texture", [False, True])
def test_strip_dataset_aligns_images_and_masks(aligns_by_texture):
    original_strip = Pipeline().unroll(render_image())
    rotated_strips = [
        Strip(np.roll(original_strip.image, shift, 1), np.roll(original_strip.mask, shift, 1))
        for shift in (7, 0, 0, -30, 5)
    ]
    strips = StripDataset.from_strips(
        rotated_strips, np.array([0, 0, 0, 0, 1]), aligns_by_texture=aligns_by_texture
    )
    assert strips.image_counts.tolist() == [4]
    assert (strips.images == original_strip.image).all()
    assert (strips.masks == original_strip.mask).all()


@pytest.mark.parametrize("recipe", ["tails", "paper"])
def test_kernels_learn_writes_a_bank_that_reproduces_the_layer_bits(cli, tmp_path, recipe):
    cli("synth", "-o", "set", "--subjects", 15, "--samples", 5, "--hard")
    command = "kernels", "learn", "set", "-o", "f.txt", "--recipe", recipe
    result = cli(*command, "--start", "random", "--steps", 150, "--json")
    assert result.json["d_prime"] > 3
    assert list(result.json["runs"]) == [
        "learned",
        "stock",
        "learned, OSIRIS's rule",
        "stock, OSIRIS's rule",
    ]
    assert (tmp_path / "f.loss.png").exists()
    splits = {(row["subject"], row["split"]) for row in read_csv_rows(tmp_path / "f.split.csv")}
    assert sorted(split for _, split in splits) == ["train"] * 12 + ["validation"] * 3
    bank = KernelBank.load(tmp_path / "f.txt", zero_mean=False)
    assert all(abs(kernel.sum()) < 1e-9 for kernel in bank.kernels)
    for profile in "f.profile.json", "f.osiris.profile.json":
        assert cli("match", "set/001_L_01.png", "set/002_L_01.png", "--profile", profile).code == 1

    strip, points = Pipeline().unroll(render_image()), Points.load()
    layer = KernelLayer(bank.kernels, points, "wrap", has_unit_norm=False)
    bits = layer(layer.extract_windows(strip.image[None]))[0].sigmoid() > 0.5
    code = Encoder(bank).encode(strip).code[:, points.cells[:, 0], points.cells[:, 1]]
    assert np.array_equal(
        bits[:, strip.mask[*points.positions.T]], code[:, strip.mask[*points.positions.T]]
    )


def test_learn_kernels_resumes_to_an_identical_bank(eyes, tmp_path, monkeypatch, caplog):
    def interrupt_training(items, _, label):
        for item in items:
            if label == "Training" and item == 7:
                raise KeyboardInterrupt
            yield item

    monkeypatch.setattr(checkpoints, "_MIN_SAVE_INTERVAL_SECONDS", 0)
    options = {"step_count": 12, "shapes": [(5, 9), (8, 20), (8, 20)], "workers": Workers(1)}
    learn_kernels(eyes, tmp_path / "uninterrupted.txt", **options)
    token = progress.progress_display.set(interrupt_training)
    with pytest.raises(KeyboardInterrupt):
        learn_kernels(eyes, tmp_path / "resumed.txt", **options)
    progress.progress_display.reset(token)
    with caplog.at_level("INFO", "osiriskit"):
        learn_kernels(eyes, tmp_path / "resumed.txt", **options)
    assert "Resuming" in caplog.text
    assert (tmp_path / "resumed.txt").read_text() == (tmp_path / "uninterrupted.txt").read_text()
    assert not list(tmp_path.glob("*.checkpoint"))


def test_kernels_learn_uses_the_manifest_split_of_osiris_strips(cli, eyes, tmp_path):
    cli("encode", eyes, "-o", "strips", "--format", "osiris")
    names = sorted(path.name for path in tmp_path.glob("strips/*_imno.bmp"))
    lines = (
        f"strips/{name},{name[:3]},{name[4]},{'Train' if name < '007' else 'val'}\n"
        for name in names
    )
    (tmp_path / "m.csv").write_text("path,subject,eye,split\n" + "".join(lines))
    result = cli("kernels", "learn", "m.csv", "-o", "f.txt", "--steps", 5, "--json")
    assert result.json["subjects"] == 6
    pair = "strips/001_L_01_imno.bmp", eyes / "001_L_02.png"
    assert cli("match", *pair, "--profile", "f.osiris.profile.json").code == 0


@pytest.mark.parametrize(
    ("subject_count", "sample_count", "message"), [(2, 3, "too few eyes"), (9, 1, "only one")]
)
def test_kernels_learn_rejects_a_small_dataset_before_training(
    cli, tmp_path, subject_count, sample_count, message
):
    cli("synth", "-o", "set", "--subjects", subject_count, "--samples", sample_count)
    result = cli("kernels", "learn", "set", "-o", "f.txt")
    assert result.code == 2
    assert message in result.err
    assert list(tmp_path.glob("f.*")) == []


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_kernel_layer_gives_the_same_loss_on_cuda():
    strips = make_random_strips(np.random.default_rng(0), 8, 2)
    layer = KernelLayer(KernelBank.load().kernels, Points.load(), "wrap", has_unit_norm=False)
    losses = [
        triplet_loss.compute_training_loss(
            layer.to(device), strips, np.random.default_rng(0)
        ).item()
        for device in ("cpu", "cuda")
    ]
    assert losses[0] == pytest.approx(losses[1], abs=1e-3)

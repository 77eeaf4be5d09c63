import math

import numpy as np
import pytest
import torch

from osiriskit.deep.train.losses import ArcFace, compute_transfer_loss

pytestmark = pytest.mark.slow


def test_arcface_matches_the_published_formula():
    loss = ArcFace(3, 2, scale=64, margin=0.45)
    center_angles, angles = np.array([0.0, 0.5, 2.0]), np.array([0.1, 0.9])
    loss.centres.data = torch.tensor(
        3 * np.column_stack([np.cos(center_angles), np.sin(center_angles)])
    )
    expected = []
    for label, angle in enumerate(angles):
        target_term = math.exp(64 * math.cos(abs(angle - center_angles[label]) + 0.45))
        other_terms = sum(
            math.exp(64 * math.cos(angle - center_angle))
            for center_angle in np.delete(center_angles, label)
        )
        expected.append(-math.log(target_term / (target_term + other_terms)))
    embeddings = torch.tensor(5 * np.column_stack([np.cos(angles), np.sin(angles)]))
    assert loss(embeddings, torch.tensor([0, 1])).item() == pytest.approx(np.mean(expected))


def test_compute_transfer_loss_matches_the_published_formula():
    student = torch.tensor([[3.0, 4.0], [1.0, 0.0]])
    teacher = torch.tensor([[0.0, 2.0], [7.0, 0.0]])
    assert compute_transfer_loss(student, teacher).item() == pytest.approx(
        100 * ((0.6**2 + 0.2**2) / 2 + 0) / 2
    )

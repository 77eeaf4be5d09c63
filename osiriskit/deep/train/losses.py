"""ArcFace, and the transfer loss."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

TRANSFER_LOSS_WEIGHT = 100.0


class ArcFace(nn.Module):
    """Cross-entropy of `scale * cos(angle)`, with `margin` added to the true class's angle."""

    def __init__(
        self, class_count: int, embedding_size: int, scale: float = 64.0, margin: float = 0.45
    ) -> None:
        super().__init__()
        self.centres = nn.Parameter(torch.randn(class_count, embedding_size) * 0.01)
        self.scale, self.margin = scale, margin

    def forward(self, embeddings: Tensor, labels: Tensor) -> Tensor:
        cosines = functional.normalize(embeddings) @ functional.normalize(self.centres).T
        angles = cosines.gather(1, labels[:, None]).clamp(-1 + 1e-6, 1 - 1e-6).acos()
        # Clamp at pi, beyond which the cosine increases and would reward larger angles.
        margin_cosines = (angles + self.margin).clamp(max=math.pi).cos()
        return functional.cross_entropy(
            self.scale * cosines.scatter(1, labels[:, None], margin_cosines), labels
        )


def compute_transfer_loss(
    student_embeddings: Tensor, teacher_embeddings: Tensor, embedding_norm: float = 1.0
) -> Tensor:
    """Return 100 times the mean squared error of the embeddings, scaled to `embedding_norm`."""
    error = functional.mse_loss(
        functional.normalize(student_embeddings), functional.normalize(teacher_embeddings)
    )
    return TRANSFER_LOSS_WEIGHT * embedding_norm**2 * error

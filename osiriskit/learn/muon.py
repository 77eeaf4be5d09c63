"""The Muon optimizer (Jordan et al., 2024) for convolutions; torch's accepts only matrices."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

_MOMENTUM = 0.95
_NEWTON_SCHULZ_COEFFICIENTS = 3.4445, -4.7750, 2.0315
# equal to Adam's typical update, so that both share one learning rate
_UPDATE_RMS = 0.2


class Muon:
    """Updates `hidden_layers` by orthogonalized momentum, and all other parameters by AdamW.

    Small networks reach a given loss in far fewer steps than with AdamW alone.
    """

    def __init__(
        self, network: nn.Module, hidden_layers: Sequence[nn.Conv2d], weight_decay: float
    ) -> None:
        self.network, self.weight_decay = network, weight_decay
        self.momentum_buffers = {
            layer.weight: torch.zeros_like(layer.weight) for layer in hidden_layers
        }
        self.adam = torch.optim.AdamW(
            [
                parameter
                for parameter in network.parameters()
                if parameter not in self.momentum_buffers
            ],
            betas=(0.9, 0.98),
            weight_decay=0,
            fused=True,
        )

    def update_weights(self, loss: Tensor, learning_rate: float) -> None:
        self.network.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(self.network.parameters(), 1.0)
        self.adam.param_groups[0]["lr"] = learning_rate
        self.adam.step()
        with torch.no_grad():
            for weight, momentum in self.momentum_buffers.items():
                assert weight.grad is not None
                momentum.lerp_(weight.grad, 1 - _MOMENTUM)
                update = _orthogonalize_matrix(weight.grad.lerp(momentum, _MOMENTUM).flatten(1))
                update_scale = _UPDATE_RMS * max(update.shape) ** 0.5
                weight.mul_(1 - learning_rate * self.weight_decay).sub_(
                    update.view(weight.shape), alpha=learning_rate * update_scale
                )


def _orthogonalize_matrix(matrix: Tensor) -> Tensor:
    """Return `matrix` with its singular values near 1, by Newton-Schulz iteration."""
    a, b, c = _NEWTON_SCHULZ_COEFFICIENTS
    matrix = matrix / (matrix.norm() + 1e-9)
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=b, alpha=c), matrix, beta=a)
    return matrix

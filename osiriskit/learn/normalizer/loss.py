"""The denoiser's loss: encode a batch with a fixed bank, and separate mates from impostors."""

from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from osiriskit.encoding.bank import KernelBank
from osiriskit.normalization.network import CIRCULAR_PADDING_COLUMNS, NETWORK_STRIP_SHAPE

_CODE_COLUMN_COUNT = 256
_MAX_SHIFT_COLUMNS = 14
_MIN_UNCORRELATED_SHIFT_COLUMNS = 24  # mates are uncorrelated from this shift on
_BATCH_DEVIATION_WEIGHT = 0.8  # of the batch's deviation, in a geometric mean with the nominal one
_MATE_MARGIN_DEVIATIONS = 8.5  # standard deviations of the agreement of clean impostors
_IMPOSTOR_MARGIN_DEVIATIONS = 3.7
_IMPOSTOR_WEIGHT = 8.0
_SQUARED_EXCESS_WEIGHT = 0.7  # the few highest impostor scores determine the threshold
_RESIDUAL_WEIGHT = 0.2  # penalizes the change to each strip
_MEAN_RESIDUAL_WEIGHT = 0.5  # penalizes a change that is common to all strips
_REFERENCE_MATCH_WEIGHT = 0.3  # for matching strips that were not denoised


def apply_network_output(cells: Tensor, texture: Tensor) -> tuple[Tensor, Tensor]:
    """Return the denoised `texture` in standard deviations about zero, and its validity logits.

    This is the differentiable equivalent of what `DenoisingNormalizer` does with `cells`.
    """
    cells = cells.float()[
        ..., CIRCULAR_PADDING_COLUMNS // 2 : -CIRCULAR_PADDING_COLUMNS // 2
    ].contiguous()
    residual = functional.pad(functional.pixel_shuffle(cells[:, :4], 2), (1, 1, 1, 1), "reflect")
    residual = residual[:, 0, :-2] + 2 * residual[:, 0, 1:-1] + residual[:, 0, 2:]
    residual = (residual[..., :-2] + 2 * residual[..., 1:-1] + residual[..., 2:]) / 16
    residual, gain, validity_logits = (
        _make_interpolation_matrix(channel.shape[1], NETWORK_STRIP_SHAPE[0]).T
        @ (channel @ _make_interpolation_matrix(channel.shape[2], NETWORK_STRIP_SHAPE[1]))
        for channel in (residual, cells[:, 4], cells[:, 5])
    )
    return (gain * texture + residual).clamp(-2.55, 2.55), validity_logits


@cache
def _make_interpolation_matrix(input_size: int, output_size: int) -> Tensor:
    """Return linear interpolation as a matrix, whose gradient is faster than `interpolate`'s."""
    return functional.interpolate(torch.eye(input_size)[None], output_size, mode="linear")[0]


class MatchingLoss:
    """`impostor_deviation` is that of clean impostors' agreement at full overlap, under `bank`."""

    def __init__(self, bank: KernelBank, sampled_rows: range, impostor_deviation: float) -> None:
        height = max(len(kernel) for kernel in bank.kernels)
        padded_kernels = np.zeros((len(bank), height, NETWORK_STRIP_SHAPE[1]), np.float32)
        for padded_kernel, kernel in zip(padded_kernels, bank.kernels, strict=True):
            top = (height - len(kernel)) // 2
            padded_kernel[top : top + len(kernel), : kernel.shape[1]] = kernel / np.linalg.norm(
                kernel
            )
            padded_kernel[:] = np.roll(padded_kernel, -(kernel.shape[1] // 2), axis=1)
        spectra = torch.fft.rfft(torch.from_numpy(padded_kernels)).conj()[
            ..., : _CODE_COLUMN_COUNT // 2
        ]
        self.kernel_spectra = spectra.permute(2, 1, 0).resolve_conj().contiguous()
        self.sampled_rows, self.impostor_deviation = torch.tensor(sampled_rows), impostor_deviation

    def __call__(
        self,
        strips: Tensor,
        validity_logits: Tensor,
        input_strips: Tensor,
        visibility_masks: Tensor,
        references: tuple[Tensor, Tensor],
        row_offset: int,
    ) -> Tensor:
        """Return the loss of the denoised `strips`, of which each consecutive pair is mates.

        `input_strips` are the strips before denoising. `references` holds a strip and a mask of
        each eye, without camera faults or denoising. The sampled rows are shifted by `row_offset`,
        so that training covers all rows.
        """
        rows = self.sampled_rows + row_offset
        sample_index = np.s_[:, rows, :: NETWORK_STRIP_SHAPE[1] // _CODE_COLUMN_COUNT]
        mask = (
            _apply_straight_through(
                validity_logits[sample_index] > 0, torch.sigmoid(2 * validity_logits[sample_index])
            )
            * visibility_masks[sample_index]
        )
        code = self._encode_strips(strips, rows, mask)
        agreement_by_shift = _compute_agreement(code, code)
        # Blur widens all score distributions, and the guard discounts that, so the loss does too.
        null_variance = (
            agreement_by_shift[
                ..., _MIN_UNCORRELATED_SHIFT_COLUMNS : 1 - _MIN_UNCORRELATED_SHIFT_COLUMNS : 2
            ]
            .square()
            .mean()
            + 1e-5
        )
        deviation = null_variance ** (_BATCH_DEVIATION_WEIGHT / 2) * self.impostor_deviation ** (
            1 - _BATCH_DEVIATION_WEIGHT
        )
        scores = _maximize_over_shifts(agreement_by_shift) / deviation
        eye_ids = torch.arange(len(strips)) // 2
        probe_indices = torch.arange(0, len(strips), 2)
        excess = functional.softplus(
            scores[eye_ids[:, None] < eye_ids] - _IMPOSTOR_MARGIN_DEVIATIONS, 2
        )
        impostor_loss = (excess + _SQUARED_EXCESS_WEIGHT * excess.square()).mean()
        with torch.no_grad():
            reference_code = self._encode_strips(references[0], rows, references[1][sample_index])
        reference_scores = (
            _maximize_over_shifts(
                _compute_agreement((code[0][::2], code[1][::2]), reference_code)
            ).diagonal()
            / self.impostor_deviation
        )
        # Penalize all changes, since another bank may respond to those that this one ignores.
        residuals = strips - input_strips
        mate_loss = _compute_mate_loss(
            scores[probe_indices, probe_indices + 1]
        ) + _REFERENCE_MATCH_WEIGHT * _compute_mate_loss(reference_scores)
        regularization = (
            _RESIDUAL_WEIGHT * residuals.square().mean()
            + _MEAN_RESIDUAL_WEIGHT * residuals.mean(0).square().mean()
        )
        return mate_loss + _IMPOSTOR_WEIGHT * impostor_loss + regularization

    def _encode_strips(self, strips: Tensor, rows: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """Return the spectra along `rows` of the masked bits, valued -1 or 1, and of `mask`."""
        height = self.kernel_spectra.shape[1]
        kernel_rows = (rows[:, None] + torch.arange(height) - height // 2).clamp(
            0, NETWORK_STRIP_SHAPE[0] - 1
        )
        spectra = torch.fft.rfft(strips)[..., : _CODE_COLUMN_COUNT // 2].permute(2, 0, 1)
        response_spectra = spectra[:, :, kernel_rows].flatten(1, 2) @ self.kernel_spectra
        response_spectra = response_spectra.unflatten(1, (len(strips), -1)).permute(1, 3, 2, 0)
        responses = torch.fft.irfft(response_spectra, _CODE_COLUMN_COUNT).unflatten(3, (8, -1))
        # Signs are contrast-invariant. Normalize so that their gradient is too; otherwise reducing
        # a region's contrast would lower the loss.
        responses = responses * (responses.square().mean(4, keepdim=True) + 0.05).rsqrt()
        bits = (
            _apply_straight_through(responses > 0, torch.sigmoid(3 * responses)).flatten(3) * 2 - 1
        )
        return torch.fft.rfft(bits * mask[:, None]).flatten(1, 2), torch.fft.rfft(mask)


def _compute_agreement(probes: tuple[Tensor, Tensor], references: tuple[Tensor, Tensor]) -> Tensor:
    """Return each pair's agreement at each shift, divided by the square root of its overlap."""
    agreement, overlap = map(_compute_circular_correlation, probes, references, strict=True)
    return agreement * (overlap + 0.02).rsqrt()


def _compute_circular_correlation(probe_spectra: Tensor, reference_spectra: Tensor) -> Tensor:
    products = (
        probe_spectra.permute(2, 0, 1).contiguous()
        @ reference_spectra.permute(2, 1, 0).conj().contiguous()
    )
    return torch.fft.irfft(products.permute(1, 2, 0), _CODE_COLUMN_COUNT) / (
        probe_spectra.shape[1] * _CODE_COLUMN_COUNT
    )


def _maximize_over_shifts(agreement: Tensor) -> Tensor:
    return agreement[..., torch.arange(-_MAX_SHIFT_COLUMNS, _MAX_SHIFT_COLUMNS + 1)].amax(2)


def _apply_straight_through(hard_values: Tensor, soft_values: Tensor) -> Tensor:
    """Return `hard_values`, with the gradient of `soft_values`: the straight-through estimator."""
    return soft_values + (hard_values.float() - soft_values).detach()


def _compute_mate_loss(scores: Tensor) -> Tensor:
    return functional.softplus(_MATE_MARGIN_DEVIATIONS - scores, 0.7).mean()

"""The kernel training recipes, and their training loop."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from osiriskit.arrays import Array
from osiriskit.encoding.bank import KernelBank
from osiriskit.encoding.points import Points
from osiriskit.encoding.scheme import RowPadding
from osiriskit.gabor import make_gabor_pair, make_stock_bank
from osiriskit.io.limits import MAX_KERNEL_SIDE_PIXELS, validate_integer
from osiriskit.learn.checkpoints import Checkpoint
from osiriskit.learn.device import select_device
from osiriskit.learn.kernels import tail_loss, triplet_loss
from osiriskit.learn.kernels.layer import KernelLayer
from osiriskit.learn.kernels.strip_dataset import StripDataset

LossFunction = Callable[[KernelLayer, StripDataset, np.random.Generator], Tensor]
KernelInitialization = Literal["random", "gabor", "diagonal"]
PAPER_KERNEL_SHAPES = ((9, 15), (9, 15), (9, 27), (9, 27), (9, 51), (9, 51))
_VALIDATION_RUN_COUNT = 40


@dataclass(frozen=True)
class Recipe:
    """If `has_unit_norm`, kernels have zero mean and unit norm, and the learning rate decays."""

    training_loss: LossFunction
    validation_loss: LossFunction
    initialization: KernelInitialization
    step_count: int
    learning_rate: float
    row_padding: RowPadding
    has_unit_norm: bool


RECIPES = {
    "tails": Recipe(
        tail_loss.compute_training_loss,
        tail_loss.compute_validation_loss,
        initialization="diagonal",
        step_count=600,
        learning_rate=0.003,
        row_padding="repeat",
        has_unit_norm=True,
    ),
    "paper": Recipe(
        triplet_loss.compute_training_loss,
        triplet_loss.compute_validation_loss,
        initialization="gabor",
        step_count=20_000,
        learning_rate=0.01,
        row_padding="wrap",
        has_unit_norm=False,
    ),
}


def initialize_kernels(
    shapes: Sequence[tuple[int, int]], initialization: KernelInitialization, seed: int
) -> list[Array]:
    """Return kernels of `shapes`: uniform noise, or alternately even and odd Gabor kernels.

    "gabor" at the paper's shapes is the stock bank. "diagonal" gives each pair another orientation.
    """
    for shape in shapes:
        validate_integer(
            "the longer side of a kernel in `shapes`", max(shape), MAX_KERNEL_SIDE_PIXELS, minimum=2
        )
        validate_integer(
            "the shorter side of a kernel in `shapes`", min(shape), MAX_KERNEL_SIDE_PIXELS
        )
    if initialization == "random":
        rng = np.random.default_rng(seed)
        return [rng.uniform(-1, 1, shape) * np.sqrt(2 / np.prod(shape)) for shape in shapes]
    if initialization == "gabor" and tuple(shapes) == PAPER_KERNEL_SHAPES:
        return list(make_stock_bank().kernels)
    kernels = []
    for index, (row_count, column_count) in enumerate(shapes):
        if initialization == "gabor":
            gabor_pair = make_gabor_pair((row_count, column_count), max(column_count / 1.5, 2.5))
        else:
            sigma, angle = (row_count / 3, 1.5 + column_count / 8), (40, -40, 0)[index // 2 % 3]
            gabor_pair = make_gabor_pair(
                (row_count, column_count), max(0.4 * column_count, 10), sigma, angle
            )
        kernels.append(gabor_pair[index % 2])
    return kernels


def train_kernels(
    recipe: Recipe,
    kernels: Sequence[Array],
    points: Points,
    training_strips: StripDataset,
    validation_strips: StripDataset,
    seed: int,
    checkpoint: Checkpoint,
) -> tuple[KernelBank, Array]:
    """Return the trained zero-mean bank, and the `(2, step_count)` training and validation losses.

    The validation loss is NaN at steps where it was not evaluated.
    """
    if recipe.has_unit_norm:
        kernels = [kernel / np.linalg.norm(kernel) for kernel in kernels]
    layer = KernelLayer(kernels, points, recipe.row_padding, has_unit_norm=recipe.has_unit_norm)
    layer.register_buffer("losses", torch.full((2, recipe.step_count), torch.nan))
    losses = layer.to(select_device()).get_buffer("losses")
    optimizer = torch.optim.Adam(layer.parameters(), recipe.learning_rate, fused=True)
    for step in checkpoint.iterate_steps(recipe.step_count, layer, optimizer):
        if recipe.has_unit_norm:
            optimizer.param_groups[0]["lr"] = recipe.learning_rate * (1 - step / recipe.step_count)
        loss = recipe.training_loss(layer, training_strips, np.random.default_rng([seed, 1, step]))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses[0, step] = loss.detach()
        if (
            step % max(1, recipe.step_count // _VALIDATION_RUN_COUNT) == 0
            or step == recipe.step_count - 1
        ):
            with torch.no_grad():
                losses[1, step] = recipe.validation_loss(
                    layer, validation_strips, np.random.default_rng(seed)
                )
    bank = KernelBank([kernel.detach().cpu().numpy() for kernel in layer.get_kernels()])
    return bank.zero_mean(), losses.cpu().numpy()

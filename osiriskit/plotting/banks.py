"""Plot kernel banks and training losses."""

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure

from osiriskit.arrays import Array
from osiriskit.encoding.bank import KernelBank
from osiriskit.plotting.figures import escape_label

_MIN_SPECTRUM_SHAPE = 64, 256


def plot_banks(banks: Mapping[str, KernelBank]) -> Figure:
    """Plot a row for each kernel, with its image, surface and frequency response in each bank."""
    rows, columns = max(map(len, banks.values())), 3 * len(banks)
    figure = Figure((2.5 * columns, 0.9 + 1.5 * rows))
    margin = 0.45 / (0.9 + 1.5 * rows)
    grid = figure.add_gridspec(
        rows, columns, left=0.05, right=0.98, top=1 - margin, bottom=margin, wspace=0.3, hspace=0.35
    )
    for bank_index, (name, bank) in enumerate(banks.items()):
        for row, kernel in enumerate(bank.kernels):
            image_axes, surface_axes, spectrum_axes = (
                figure.add_subplot(
                    grid[row, 3 * bank_index + view], projection="3d" if view == 1 else None
                )
                for view in range(3)
            )
            peak = np.abs(kernel).max()
            color_options = {"cmap": "RdBu_r", "vmin": -peak, "vmax": peak}
            image_axes.imshow(kernel, **color_options)
            image_axes.set(xticks=[], yticks=[], xlabel="{}x{}".format(*kernel.shape))
            surface_axes.plot_surface(*np.indices(kernel.shape)[::-1], kernel, **color_options)  # type: ignore[attr-defined]
            surface_axes.set(xticks=[], yticks=[], zticks=[])
            size = np.maximum(kernel.shape, _MIN_SPECTRUM_SHAPE).tolist()
            response = np.fft.fftshift(np.abs(np.fft.rfft2(kernel, size, (0, 1))), axes=0)
            spectrum_axes.imshow(response, extent=(0, 0.5, 0.5, -0.5), aspect="auto", cmap="magma")
            spectrum_axes.tick_params(labelsize=7)
            if row == 0:
                surface_axes.set_title(escape_label(name))
                spectrum_axes.set_title("response, by cycles a pixel", fontsize=8)
    return figure


def plot_losses(losses: Array) -> Figure:
    """Plot `(2, steps)` training and validation `losses`, which are NaN where not measured."""
    figure = Figure((7, 4), layout="tight")
    axes, (training, validation) = figure.subplots(), losses
    window_size = max(1, len(training) // 200)
    means = (
        training[: len(training) // window_size * window_size].reshape(-1, window_size).mean(axis=1)
    )
    axes.plot(window_size * (np.arange(len(means)) + 0.5), means, label="training")
    validated_steps = np.flatnonzero(~np.isnan(validation))
    axes.plot(validated_steps + 1, validation[validated_steps], ".-", label="validation")
    axes.set(xlabel="step", ylabel="loss")
    axes.legend()
    return figure

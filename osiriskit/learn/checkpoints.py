"""Save and restore training state, so that an interrupted run can resume."""

import logging
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor, nn

from osiriskit._compute.progress import track_progress
from osiriskit.errors import InvalidInputError
from osiriskit.io import limits
from osiriskit.io.digests import compute_short_digest
from osiriskit.io.files import read_bytes, write_atomic
from osiriskit.io.weight_files import make_model_error
from osiriskit.learn.safetensors_files import parse_safetensors, validate_tensors

_log = logging.getLogger(__name__)
_MIN_SAVE_INTERVAL_SECONDS = 2
_MAX_CHECKPOINT_BYTES = 4 * limits.MAX_MODEL_BYTES  # the weights, the class centers and two moments


class Checkpoint:
    """A sibling file of `output_path`, named by the hash of `run_key`.

    `run_key` must contain every input that determines the result, so that another run neither
    resumes from the file nor overwrites it. A resumed run equals an uninterrupted one if each step
    seeds its random generator from the step index.
    """

    def __init__(self, output_path: Path, run_key: object, *, is_writer: bool = True) -> None:
        self.path = output_path.with_name(
            f"{output_path.name}.{compute_short_digest(repr(run_key).encode())}.checkpoint"
        )
        self._is_writer = is_writer

    def iterate_steps(
        self, step_count: int, model: nn.Module, optimizer: torch.optim.Optimizer
    ) -> Iterator[int]:
        """Yield the remaining step indices. Saving between steps takes at most 5% of the time."""
        first_step = self._restore_state(step_count, model, optimizer) if self.path.exists() else 0
        next_save_time = time.monotonic() + _MIN_SAVE_INTERVAL_SECONDS
        for step in track_progress(
            range(first_step, step_count), step_count - first_step, "Training"
        ):
            yield step
            if self._is_writer and (
                (save_start_time := time.monotonic()) > next_save_time or step == step_count - 1
            ):
                self._save_state(step + 1, model, optimizer)
                next_save_time = save_start_time + max(
                    _MIN_SAVE_INTERVAL_SECONDS, 20 * (time.monotonic() - save_start_time)
                )

    def delete_file(self) -> None:
        if self._is_writer:
            self.path.unlink(missing_ok=True)

    def _save_state(self, step: int, model: nn.Module, optimizer: torch.optim.Optimizer) -> None:
        tensors = _flatten_state(step, model, optimizer.state_dict()["state"])
        tensors = {name: tensor.cpu().contiguous() for name, tensor in tensors.items()}
        write_atomic(
            self.path,
            safetensors.torch.save(tensors, {"checksum": _compute_checksum(tensors)}),
            private=True,
        )

    def _restore_state(
        self, step_count: int, model: nn.Module, optimizer: torch.optim.Optimizer
    ) -> int:
        optimizer_states = {
            index: _make_optimizer_state(optimizer, weight)
            for index, weight in enumerate(optimizer.param_groups[0]["params"])
        }
        expected_tensors = _flatten_state(0, model, optimizer_states)
        try:
            tensors, metadata = parse_safetensors(read_bytes(self.path, _MAX_CHECKPOINT_BYTES))
            validate_tensors(tensors, expected_tensors)
            # A checkpoint of format 1 or 2 has no metadata.
            if metadata and metadata.get("checksum") != _compute_checksum(tensors):
                raise make_model_error("its checksum does not match its tensors")
            if not 1 <= (step := int(tensors["run/step"])) <= step_count:
                raise make_model_error(f"run/step must be from 1 to {step_count}, got {step}")
        except InvalidInputError as error:
            raise InvalidInputError(
                f"{error.reason}; delete this checkpoint to restart the training", self.path
            ) from error
        # Copying keeps each weight's memory layout, which a fused optimizer requires.
        for name, tensor in expected_tensors.items():
            tensor.copy_(tensors[name])
        optimizer.load_state_dict(optimizer.state_dict() | {"state": optimizer_states})
        _log.info("Resuming at step %s.", f"{step:,}")
        return step


def _make_optimizer_state(optimizer: torch.optim.Optimizer, weight: Tensor) -> dict[str, Tensor]:
    """Return the zeroed state that SGD or Adam keeps for `weight`."""
    if isinstance(optimizer, torch.optim.SGD):
        return {"momentum_buffer": torch.zeros_like(weight)}
    return {
        "step": torch.zeros(()),
        **{name: torch.zeros_like(weight) for name in ("exp_avg", "exp_avg_sq")},
    }


def _flatten_state(
    step: int, model: nn.Module, optimizer_states: Mapping[int, Mapping[str, Tensor]]
) -> dict[str, Tensor]:
    """Return the tensors by their stored names. They share memory with the arguments."""
    groups = {"model": model.state_dict(), "run": {"step": torch.tensor(step)}}
    return {
        f"{prefix}/{name}": tensor
        for prefix, group in (*groups.items(), *optimizer_states.items())
        for name, tensor in group.items()
    }


def _compute_checksum(tensors: Mapping[str, Tensor]) -> str:
    return compute_short_digest(
        "".join(
            compute_short_digest(tensors[name].numpy().tobytes()) for name in sorted(tensors)
        ).encode()
    )

"""The training loop, on one device or under torchrun."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor, distributed, nn

from osiriskit.arrays import Array
from osiriskit.deep.models.backbone import make_backbone_inputs
from osiriskit.deep.models.embedding_model import EmbeddingModel
from osiriskit.deep.preparation import LOW_RESOLUTION_SIZE_PX
from osiriskit.deep.train import augmentation
from osiriskit.deep.train.losses import ArcFace, compute_transfer_loss
from osiriskit.deep.train.presets import TrainingConfig
from osiriskit.errors import InvalidInputError
from osiriskit.learn.checkpoints import Checkpoint
from osiriskit.learn.device import make_autocast_context, select_device

_MAX_GRADIENT_NORM = 5.0  # as in PocketNet, from which the paper takes its transfer loss
_AUGMENTATIONS = {
    "rand": augmentation.apply_rand_augment,
    "iris": augmentation.apply_iris_augmentation,
}


@dataclass(frozen=True)
class ProcessGroup:
    """The rank of this process among the `world_size` processes that torchrun started."""

    rank: int = 0
    world_size: int = 1

    @classmethod
    @contextmanager
    def from_environment(cls) -> Iterator[Self]:
        if int(os.environ.get("WORLD_SIZE", 1)) == 1:
            yield cls()
            return
        if device_count := torch.cuda.device_count():
            torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)) % device_count)
        # NCCL does not support several processes on one device.
        has_exclusive_device = device_count >= int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        distributed.init_process_group("nccl" if has_exclusive_device else "gloo")
        try:
            yield cls(distributed.get_rank(), distributed.get_world_size())
        finally:
            distributed.destroy_process_group()


@dataclass(frozen=True, eq=False)
class BatchSampler:
    """Samples batches from `strips` `(n, size_count, 112, 112)`, whose classes are `labels`.

    The order is shuffled in each epoch. Each image's first strip is from its full size.
    """

    strips: Array
    labels: Array
    config: TrainingConfig
    seed: int
    process_group: ProcessGroup = ProcessGroup()

    @property
    def batch_size(self) -> int:
        return max(min(self.config.batch_size, len(self.strips)), 2 * self.process_group.world_size)

    @property
    def step_count(self) -> int:
        return self.config.step_count or self.config.epoch_count * self._steps_per_epoch

    @property
    def _steps_per_epoch(self) -> int:
        return max(1, len(self.strips) // self.batch_size)

    def get_batch(self, step: int) -> tuple[Tensor, Tensor, Tensor]:
        """Return this process's shard of batch `step`: input strips, full-size strips, labels."""
        epoch, batch_index = divmod(step, self._steps_per_epoch)
        permutation = np.random.default_rng([self.seed, 0, epoch]).permutation(len(self.strips))
        positions = batch_index * self.batch_size + np.arange(
            self.process_group.rank, self.batch_size, self.process_group.world_size
        )
        sample_indices = permutation.take(positions, mode="wrap")
        rng = np.random.default_rng([self.seed, 1, step, self.process_group.rank])
        variants = rng.integers(self.config.variant_count, size=len(sample_indices))
        augment_image = _AUGMENTATIONS.get(self.config.augmentation, lambda _, image: image)
        size_count, rng_state = self.strips.shape[1], rng.bit_generator.state

        def augment_strips(strips: Array) -> Tensor:
            # identical augmentation for teacher and student
            rng.bit_generator.state = rng_state
            images = map(augmentation.make_class_variant, strips, variants.tolist(), strict=True)
            return torch.from_numpy(np.stack([augment_image(rng, image) for image in images]))

        full_size_strips = augment_strips(self.strips[sample_indices, 0])
        input_strips = (
            augment_strips(
                self.strips[sample_indices, rng.integers(size_count, size=len(sample_indices))]
            )
            if size_count > 1
            else full_size_strips
        )
        return (
            input_strips,
            full_size_strips,
            torch.from_numpy(self.labels[sample_indices] * self.config.variant_count + variants),
        )


class TrainingModule(nn.Module):
    """A backbone, its class centers and the loss, as one module for distributed training."""

    def __init__(self, model: EmbeddingModel, sampler: BatchSampler) -> None:
        super().__init__()
        self.backbone, self.resolution = model.backbone, model.preprocessing.resolution
        config, embedding_size = sampler.config, model.architecture.embedding_size
        class_count = (int(sampler.labels.max()) + 1) * config.variant_count
        self.arcface = ArcFace(class_count, embedding_size, config.scale, config.margin)
        self.transfer_embedding_norm = config.transfer_embedding_norm
        is_full_size = (
            model.preprocessing.resolution > LOW_RESOLUTION_SIZE_PX and sampler.strips.shape[1] == 1
        )
        self.low_resolution_fraction = config.low_resolution_fraction * is_full_size

    def forward(self, strips: Tensor, labels: Tensor, teacher_embeddings: Tensor | None) -> Tensor:
        inputs = make_backbone_inputs(strips, self.resolution)
        if low_resolution_count := int(self.low_resolution_fraction * len(strips)):
            inputs[:low_resolution_count] = make_backbone_inputs(
                strips[:low_resolution_count], LOW_RESOLUTION_SIZE_PX
            )
        with make_autocast_context(strips.device):
            embeddings = self.backbone(inputs)
        loss: Tensor = self.arcface(embeddings, labels)
        return (
            loss
            if teacher_embeddings is None
            else loss
            + compute_transfer_loss(embeddings, teacher_embeddings, self.transfer_embedding_norm)
        )


def train_backbone(
    model: EmbeddingModel,
    sampler: BatchSampler,
    checkpoint: Checkpoint,
    teacher: EmbeddingModel | None,
    *,
    is_pretrained: bool,
) -> None:
    """Train `model` in place. If `is_pretrained`, initialize class centers from its embeddings."""
    device, config, step_count = select_device(), sampler.config, sampler.step_count
    training_module = TrainingModule(model, sampler)
    if is_pretrained:
        training_module.arcface.centres.data.copy_(0.2 * _compute_class_centers(model, sampler))
    training_module.to(device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
    optimizer = (
        torch.optim.SGD(training_module.parameters(), momentum=0.9, weight_decay=5e-4)
        if config.optimizer_name == "sgd"
        else torch.optim.AdamW(training_module.parameters(), weight_decay=0.05, fused=True)
    )
    distributed_module = (
        nn.parallel.DistributedDataParallel(training_module)
        if sampler.process_group.world_size > 1
        else training_module
    )
    for step in checkpoint.iterate_steps(step_count, training_module, optimizer):
        strips, full_size_strips, labels = (tensor.to(device) for tensor in sampler.get_batch(step))
        loss = distributed_module(
            strips,
            labels,
            _compute_teacher_embeddings(teacher, full_size_strips) if teacher else None,
        )
        if not loss.isfinite():
            raise InvalidInputError(
                f"training diverged: the loss is {loss.item()} at step {step}; set `learning_rate`"
                f" below {config.learning_rate:g}"
            )
        optimizer.param_groups[0]["lr"] = config.compute_learning_rate(step, step_count)
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(training_module.backbone.parameters(), _MAX_GRADIENT_NORM)
        optimizer.step()


@torch.no_grad()
def _compute_teacher_embeddings(teacher: EmbeddingModel, strips: Tensor) -> Tensor:
    inputs = make_backbone_inputs(strips, teacher.preprocessing.resolution)
    with make_autocast_context(strips.device):
        return teacher.backbone.to(strips.device).eval()(inputs)


def _compute_class_centers(model: EmbeddingModel, sampler: BatchSampler) -> Tensor:
    """Return each class's mean embedding over up to three full-size strips."""
    centers, model = [], model.prepare_for_inference()
    for label in range(int(sampler.labels.max()) + 1):
        strips = sampler.strips[np.flatnonzero(sampler.labels == label)[:3], 0]
        variants = range(sampler.config.variant_count)
        variant_strips = np.stack(
            [
                augmentation.make_class_variant(strip, variant)
                for variant in variants
                for strip in strips
            ]
        )
        centers.append(
            model.embed_strips(variant_strips).reshape(len(variants), len(strips), -1).mean(axis=1)
        )
    return torch.from_numpy(np.concatenate(centers))

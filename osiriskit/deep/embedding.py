"""Load a model file for inference, and write embeddings. An ONNX file needs no torch."""

import io
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from osiriskit._compute.onnx_inference import OnnxNetwork
from osiriskit._compute.progress import track_progress
from osiriskit._compute.workers import Workers
from osiriskit.datasets.inputs import collect_samples
from osiriskit.deep.models.encoder import EmbeddingFunction, build_model_profile
from osiriskit.deep.models.metadata import ModelMetadata
from osiriskit.deep.preparation import INPUT_SIZE_PX
from osiriskit.encoding.template import Template
from osiriskit.errors import InvalidInputError, IrisError, error_context
from osiriskit.io import limits
from osiriskit.io.digests import compute_short_digest
from osiriskit.io.files import FilePath, read_bytes
from osiriskit.io.outputs.reservation import OutputWriter
from osiriskit.io.text.tables import format_csv_table
from osiriskit.io.weight_files import is_safetensors, make_model_error, parse_onnx
from osiriskit.pipeline import Pipeline
from osiriskit.profile import Profile
lazy from osiriskit.deep.models.embedding_model import EmbeddingModel


def load_model(path: FilePath) -> Profile:
    """Open a model as a profile, for `Pipeline` and `evaluate`.

    Parameters
    ----------
    path : path
        An ONNX file from `deep export`, or a safetensors file from `deep train` or `deep distill`.
        Only the latter needs torch.

    Returns
    -------
    Profile
        Its templates hold unit-length embeddings as their `planes`. Their distance is
        (1 - cosine) / 2, and the default false match rate is 1e-4.

    Examples
    --------
    >>> Pipeline(load_model("transfer.onnx")).match("a.png", "b.png")  # doctest: +SKIP
    """
    embedding_function: EmbeddingFunction
    with error_context(path):
        data = read_bytes(path, limits.MAX_MODEL_BYTES)
        if is_safetensors(data):
            model = EmbeddingModel.from_bytes(data, Path(path)).prepare_for_inference()
            metadata, embedding_function = model.build_metadata(), model.embed_strips
        else:
            entries = {entry.key: entry.value for entry in parse_onnx(data).metadata_props}
            metadata, embedding_function = ModelMetadata.from_entries(entries), OnnxNetwork(data)
            metadata = replace(metadata, model_id=metadata.model_id or compute_short_digest(data))
        _validate_output(embedding_function, metadata.architecture.embedding_size)
        return build_model_profile(Path(path).stem, metadata, embedding_function)


def embed_files(
    pipeline: Pipeline,
    paths: Sequence[Path],
    output_path: Path,
    workers: Workers,
    outputs: OutputWriter,
) -> list[IrisError]:
    """Write the embeddings of `paths` to `output_path`, and return the errors of failed images.

    The output is a .csv file, or a .npz file with the arrays `names` and `embeddings`.
    """
    if (suffix := output_path.suffix.lower()) not in (".csv", ".npz"):
        raise InvalidInputError(
            f"the output suffix must be .npz or .csv, got {suffix!r}", output_path
        )
    samples = collect_samples(paths)
    image_paths, sources = (
        [sample.path for sample in samples],
        [sample.source for sample in samples],
    )
    pipeline.source_settings.require_images(image_paths)
    outputs.inputs.add_paths([*paths, *pipeline.source_settings.iter_input_files(image_paths)])
    outputs.reserve_path(output_path, signature="path,e0,e1," * (suffix == ".csv"))
    profile = pipeline.profile_for(image_paths)
    results = list(
        track_progress(
            pipeline.encode_all(sources, workers, profile), len(image_paths), "Embedding"
        )
    )
    embeddings_by_path = {
        str(path): result.planes
        for path, result in zip(image_paths, results, strict=True)
        if isinstance(result, Template)
    }
    embedding_size = profile.scheme.channels
    if suffix == ".csv":
        outputs.write_file(
            output_path,
            format_csv_table(
                ["path", *(f"e{index}" for index in range(embedding_size))],
                ([path, *row] for path, row in embeddings_by_path.items()),
            ),
            private=True,
        )
    else:
        np.savez(
            buffer := io.BytesIO(),
            names=np.array(list(embeddings_by_path), str),
            embeddings=np.array(list(embeddings_by_path.values()), np.float32).reshape(
                -1, embedding_size
            ),
        )
        outputs.write_file(output_path, buffer.getvalue(), private=True)
    return [result for result in results if isinstance(result, IrisError)]


def _validate_output(embedding_function: EmbeddingFunction, embedding_size: int) -> None:
    """Embed one strip of noise, so that a corrupt network fails on loading."""
    try:
        embeddings = embedding_function(
            np.random.default_rng(0)
            .integers(0, 256, (1, INPUT_SIZE_PX, INPUT_SIZE_PX))
            .astype(np.float32)
        )
    except cv2.error as error:
        raise make_model_error(error) from error
    if embeddings.shape != (1, embedding_size):
        raise make_model_error(
            f"its output has shape {embeddings.shape}, expected (1, {embedding_size})"
        )
    if not abs((norm := np.linalg.norm(embeddings.astype(float))) - 1) < 0.01:
        raise make_model_error(f"its embedding has norm {norm:g}, expected 1")

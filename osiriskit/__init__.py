"""Iris recognition: image to segmentation to strip to template to match."""

import os

# The imports are lazy, so that `osiriskit --help` does not import Numba.
lazy from osiriskit._compute.workers import Workers
lazy from osiriskit.capture import best_frames, check
lazy from osiriskit.decision.results import Match
lazy from osiriskit.encoding.bank import KernelBank
lazy from osiriskit.encoding.bank_encoder import Encoder
lazy from osiriskit.encoding.points import Points
lazy from osiriskit.encoding.template import Template
lazy from osiriskit.errors import IrisError
lazy from osiriskit.evaluation import Evaluation, evaluate, evaluate_segmenter
lazy from osiriskit.gallery import Gallery
lazy from osiriskit.geometry import Segmentation
lazy from osiriskit.io.images.codecs import read_image
lazy from osiriskit.normalization.metadata import TemplateMetadata
lazy from osiriskit.normalization.normalizer import normalize
lazy from osiriskit.normalization.strip import Strip
lazy from osiriskit.pipeline import Pipeline, compare
lazy from osiriskit.quality.measures import measure_quality
lazy from osiriskit.segmentation import segment, segment_eyes
lazy from osiriskit.sources.types import Eye

__all__ = [
    "Encoder",
    "Evaluation",
    "Eye",
    "Gallery",
    "IrisError",
    "KernelBank",
    "Match",
    "Pipeline",
    "Points",
    "Segmentation",
    "Strip",
    "Template",
    "TemplateMetadata",
    "Workers",
    "best_frames",
    "check",
    "compare",
    "evaluate",
    "evaluate_segmenter",
    "measure_quality",
    "normalize",
    "read_image",
    "segment",
    "segment_eyes",
]

# In a checkout, cli/, kernels/ and points/ are siblings of this package, with symbolic links
# inside it. If Git wrote the links as regular files, as on Windows, search the parent directory.
if os.path.isfile(os.path.join(__path__[0], "cli")):
    __path__.append(os.path.dirname(__path__[0]))

"""Compute error rates, a label audit and a report from images, templates or scores."""

from osiriskit.evaluation.experiment import evaluate, evaluate_scores
from osiriskit.evaluation.result import Evaluation
from osiriskit.evaluation.segmentation import evaluate_segmenter

__all__ = ["Evaluation", "evaluate", "evaluate_scores", "evaluate_segmenter"]

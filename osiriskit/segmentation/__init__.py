"""Image to segmentation: find the pupil, the iris and what hides them."""

from osiriskit.segmentation.contour_tracing import Diameters, trace
from osiriskit.segmentation.segmenter import NetworkSegmenter, Segmenter, segment, segment_eyes

__all__ = ["Diameters", "NetworkSegmenter", "Segmenter", "segment", "segment_eyes", "trace"]

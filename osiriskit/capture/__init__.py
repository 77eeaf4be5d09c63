"""Assess eye images as they are captured, and select the best frames of a burst."""

from osiriskit.capture.frame_checks import Checked, best_frames, check

__all__ = ["Checked", "best_frames", "check"]

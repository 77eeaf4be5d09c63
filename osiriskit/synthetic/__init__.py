"""Synthetic eyes with true contours and masks. No real person is in them."""

from osiriskit.synthetic.conditions import Conditions
from osiriskit.synthetic.eye import SyntheticEye, render_eye
from osiriskit.synthetic.identity import Identity

__all__ = ["Conditions", "Identity", "SyntheticEye", "render_eye"]

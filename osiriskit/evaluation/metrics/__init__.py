"""Compute error rates, confidence intervals and the label audit from scores."""

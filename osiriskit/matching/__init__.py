"""Compute the distances between templates."""

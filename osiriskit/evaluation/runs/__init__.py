"""Produce the scores of a run, from a pipeline or from precomputed values."""

"""Measure how good an eye image is."""

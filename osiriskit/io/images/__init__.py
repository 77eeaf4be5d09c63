"""Decode and encode images and videos."""

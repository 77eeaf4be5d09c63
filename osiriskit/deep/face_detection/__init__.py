"""Detect faces, and crop their eyes."""

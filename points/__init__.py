"""Bundled point layouts, in OSIRIS text format."""

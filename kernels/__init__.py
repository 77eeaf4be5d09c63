"""Bundled kernel banks, in OSIRIS text format."""

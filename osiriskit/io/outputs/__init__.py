"""Decide which files a command may overwrite, and record what it wrote."""

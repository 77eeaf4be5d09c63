"""Remove, back up, restore, merge, export and re-encode the samples of a gallery."""

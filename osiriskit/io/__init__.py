"""Input and output: size limits, images, tables, OSIRIS files and overwrite protection."""

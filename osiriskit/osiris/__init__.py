"""A drop-in replacement for the OSIRIS 4.1 tool."""

"""Check samples and store them in a gallery."""

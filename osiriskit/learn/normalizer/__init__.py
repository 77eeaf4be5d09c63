"""Train the denoising normalizer's network."""

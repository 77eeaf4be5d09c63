"""Train the engine's kernel banks, segmenter and denoising normalizer with torch."""

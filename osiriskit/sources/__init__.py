"""Sources of eyes: their types, and their loading, decoding and segmentation."""

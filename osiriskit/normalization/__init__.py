"""Image and segmentation to strip."""

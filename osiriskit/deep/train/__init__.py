"""Train embedding models."""

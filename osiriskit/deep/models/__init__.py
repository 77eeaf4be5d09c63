"""Embedding models and their files."""

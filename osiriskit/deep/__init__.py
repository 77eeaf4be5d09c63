"""Low-resolution iris recognition by knowledge transfer, after Boutros et al. (2022)."""

from osiriskit.deep.embedding import load_model

__all__ = ["load_model"]

"""Compile functions with Numba: the code cache and SIMD intrinsics."""

"""Read and write tables and lists."""

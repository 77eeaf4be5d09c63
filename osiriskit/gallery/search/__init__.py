"""Search a gallery: the in-memory index, exact and fast search, identification, deduplication."""

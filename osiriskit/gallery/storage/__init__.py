"""The gallery file: all SQL, locks, checksums and legacy formats."""

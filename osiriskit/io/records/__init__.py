"""Parse standard biometric records."""

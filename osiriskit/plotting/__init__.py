"""Pictures of eyes and kernel banks, and figures as files."""

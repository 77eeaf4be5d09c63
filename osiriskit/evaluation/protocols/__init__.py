"""Select the pairs, groups and subjects that an evaluation covers."""

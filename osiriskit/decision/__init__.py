"""Turn distances into decisions: thresholds, the guard, fusion and reason codes."""

"""Learn a kernel bank, after Boyd, Czajka and Bowyer (2020)."""

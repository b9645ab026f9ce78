"""The loop that every method shares, and its populations."""

"""The run folder: its manifest, its database of candidates, and reading it back."""

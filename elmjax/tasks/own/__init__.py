"""A user's own problem: a folder in OpenEvolve's convention, or a function."""

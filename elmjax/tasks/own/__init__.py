"""A user's own problem: a folder as OpenEvolve or ShinkaEvolve would take it, or a function."""

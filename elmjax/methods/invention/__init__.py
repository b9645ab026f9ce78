"""Stages 2 and 3 of Evolution through Large Models, and the pipeline through all three."""

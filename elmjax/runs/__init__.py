"""Assembles a search from a method and its settings, and reads the run that it leaves."""

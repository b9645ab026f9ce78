"""Sodarace: a program builds a walker, and the walker is raced."""

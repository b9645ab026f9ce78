"""Mutation operators. Each is a `core.Mutator`: a callable from requests to proposals."""

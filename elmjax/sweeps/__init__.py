"""Sweeps of settings, on Optuna."""

"""ELMER (Siper et al. 2026): mutation whose strength can be asked for."""

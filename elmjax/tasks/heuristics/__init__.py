"""The three tasks of EvoTune (Surina et al. 2025): a function that guides a solver."""

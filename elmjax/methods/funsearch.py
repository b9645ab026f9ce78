"""FunSearch (Romera-Paredes et al. 2024): programs live on islands, in clusters of equal score.

A model is shown two programs of one island with their scores, and is asked for a better one.
"""

from elmjax.runs.method import Method

FUNSEARCH = Method(population="islands", mutator="improve")

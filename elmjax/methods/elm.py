"""Evolution through Large Models (Lehman et al. 2022): a model mutates programs in MAP-Elites.

This is the paper's Stage 1. With the `diff` operator and `retrain_every`, the model also learns
from the diffs that the map accepted. Stages 2 and 3 are in `invention`.
"""

from elmjax.runs.method import Method
from elmjax.runs.retraining import SFT_ON_DIFFS

ELM = Method(population="map-elites", mutator="lm", learn=SFT_ON_DIFFS, batch=256)

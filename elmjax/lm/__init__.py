"""Language models in Flax NNX: the transformer, its checkpoints, and a sampler."""

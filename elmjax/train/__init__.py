"""Learning: losses on arrays, examples packed into batches, and the optimiser's steps."""

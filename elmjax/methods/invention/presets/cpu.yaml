# For two cores. The data comes from ast, which finds far more in a second than any model does there,
# and from the seed with the shortest programs.
stage1:
  starts: [cppn-fixed]
  evolve: {mutator: ast, evaluations: 16000}
stage2:
  size: 0.1M
  max_tokens: 256
  train: {epochs: 32, checkpoint_every: 100}

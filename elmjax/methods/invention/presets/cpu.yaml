# For two cores. The data comes from ast, which finds far more in a second than any model does there.
# Several short runs serve Stage 3 better than one long one, since it recombines their lineages.
stage1:
  starts: [cppn-fixed, cppn-mutable, square]
  runs: 2
  evolve: {mutator: ast, evaluations: 5000}
stage2:
  size: 0.6M
  max_tokens: 384
  train: {epochs: 26}

# Every step once, too small to learn much. It downloads nothing.
stage1:
  starts: [cppn-fixed]
  evolve: {mutator: ast, evaluations: 2000}
stage2:
  size: 0.1M
  max_tokens: 192
  samples: 64
  train: {epochs: 15, checkpoint_every: 100}
stage3:
  iterations: 4
  episodes: 64
  samples: 64
  warm_start: {rounds: 1, samples: 256, elites: 16, temperature: 1.0, train: {learning_rate: 3.0e-3, epochs: 20}}

# EvoTune with SmolLM2-135M, sized for two CPU cores.
task: bin-packing
method: evotune
evaluations: 1024
retrain_every: 256
islands: {count: 2, horizon: 1024}
prompt: {max_new_tokens: 48, feedback: 0}
train: {pack_tokens: 384}

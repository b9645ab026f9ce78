# A frozen SmolLM2-135M on two CPU cores. So small a model needs short edits beside whole functions.
task: bin-packing
mutator: lm:2.0,improve
evaluations: 4096
siblings: 16
batch: 128
islands: {count: 2, horizon: 6144, choice: soft}
lm: {temperature: 1.0, max_new_tokens: 24}
prompt: {max_new_tokens: 40, feedback: 0}
sandbox: {steps: 100000}

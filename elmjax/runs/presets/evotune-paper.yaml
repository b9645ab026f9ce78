# The settings of Surina et al. 2025, for an accelerator. This preset has never been run.
task: bin-packing
method: evotune
model: meta-llama/Llama-3.2-1B-Instruct
dtype: bfloat16
evaluations: 22400
siblings: 8
retrain_every: 3200  # 400 prompts
islands: {count: 6, top_share: [0.6, 0.2], horizon: 22400}
prompt: {temperature: 0.9, top_k: 100, top_p: 0.95, max_new_tokens: 2048, feedback: 0}
dpo: {kl: forward, beta: 0.4, percentile: 30}
train: {lora_rank: 64, lora_alpha: 32, epochs: 2, learning_rate: 1.0e-5, pack_tokens: 8192, remat: true}
tsp: {instances: 100}
sandbox: {seconds: 90, steps: 0, memory_mb: 4096, output_mb: 256}

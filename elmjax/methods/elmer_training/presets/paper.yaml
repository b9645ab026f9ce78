# The paper's model, with every weight trained. It has never been run. The paper used hourly bars
# of futures, which are not public: give your own with --data. The sizes and rates are our guesses.
model: Qwen/Qwen3-8B
dtype: bfloat16
mesh: {model: 4}
trading: {market: sp500}
chains: {count: 20000, edits: 8}
sft: {lora_rank: 0, learning_rate: 1e-5, pack_tokens: 2048, accumulate: 16, remat: true}
odpo:
  {parents: 20000, samples: 0, lora_rank: 0, learning_rate: 5e-7, pack_tokens: 2048, accumulate: 16, remat: true}
sampling: {max_new_tokens: 512}

# Every step, in under a minute. The model learns next to nothing.
trading: {bars: 600}
chains: {count: 24, edits: 4}
scratch: {layers: 2, width: 32, heads: 2, vocabulary: 512}
sft: {checkpoint_every: 8}
odpo: {parents: 12}
sampling: {max_new_tokens: 16}
tests: 4

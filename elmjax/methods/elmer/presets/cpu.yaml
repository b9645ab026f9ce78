# A new model of 0.8M parameters, on real bars. Under half an hour on two cores.
trading: {market: sp500}
sft: {learning_rate: 5e-3, accumulate: 2, checkpoint_every: 1000}

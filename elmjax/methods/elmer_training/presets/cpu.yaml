# The defaults, on real bars: a new model of 0.8M parameters, in about half an hour.
trading: {market: sp500}

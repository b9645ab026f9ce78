# About half an hour on two cores. The defaults, on real bars.
trading: {market: sp500}

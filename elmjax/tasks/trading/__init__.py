"""Trading strategies in GPTL: a research benchmark, and no trading advice."""

"""Bug fixing (Lehman et al. 2022, Appendix A): a short function, with bugs that accumulate."""

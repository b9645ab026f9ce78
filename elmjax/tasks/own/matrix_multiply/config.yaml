prompt:
  system_message: >-
    Make this product of two 384 by 384 matrices of floats as fast as possible on one core. It is
    compiled by g++ with -O3 -march=native. The score is its speed in GFLOP/s.
evaluator:
  timeout: 30

prompt:
  system_message: >-
    Change the function f so that it follows an unknown smooth curve, for x from 0 to 3.
evaluator:
  timeout: 60

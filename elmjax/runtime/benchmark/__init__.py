"""`elmjax benchmark`: checks and times the parts of a job on this machine's devices."""

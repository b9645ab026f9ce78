"""The training of the `steer` operator's model, inside a run and before one."""

"""Runs untrusted programs, each in a confined process of its own.

`pool` is the host's side. It talks to `worker` processes, which never import jax. For each
program a worker forks a `child`, which `confine` locks down and `watchdog` watches.
"""

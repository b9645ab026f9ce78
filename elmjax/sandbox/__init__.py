"""Runs untrusted programs, each in a confined process that no earlier program has changed.

`pool` is the host's side. It talks to `worker` processes, which never import jax. A worker forks a
`child`, which `confine` locks down and `watchdog` watches.
"""

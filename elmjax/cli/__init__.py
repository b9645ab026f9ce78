"""The `elmjax` command: one thin module for each verb."""

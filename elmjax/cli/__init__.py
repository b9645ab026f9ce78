"""The `elmjax` command. `job` serves every run and training; the others have a module each."""

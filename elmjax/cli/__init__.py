"""The `elmjax` command. `job` serves every run and training, and `verbs` most of the others."""

"""With `Limits.tools`, this folder is on the path of every Python in the sandbox."""

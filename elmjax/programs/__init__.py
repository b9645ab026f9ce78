"""Programs as text: their languages, their files, and their tokens. Nothing here runs one."""

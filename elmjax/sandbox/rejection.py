"""How code inside the sandbox says that a program ran, but made something illegal."""


class Rejected(Exception):
    """Gives the candidate the status `invalid`, with this message."""
